"""Office's equations on one line, as people type them."""

from mempage.documents.notation import grouped
from mempage.documents.readers.package import Node

_FORMS = {
    "f": "{num}/{den}",
    "sSup": "{e}^{sup}",
    "sSub": "{e}_{sub}",
    "sSubSup": "{e}_{sub}^{sup}",
    "sPre": "_{sub}^{sup}{e}",
    "limLow": "{e}_{lim}",
    "limUpp": "{e}^{lim}",
}


def equation(node: Node) -> str:
    if node.tag == "t":
        return str(node.text or "")
    if node.tag == "del":
        return ""
    tag, terms = node.tag, [(child.tag, equation(child)) for child in node]
    parts = dict.fromkeys(["e", "num", "den", "sub", "sup", "lim", "deg"], "") | {
        k: grouped(v.strip()) for k, v in terms
    }
    items = [text for kind, text in terms if kind in ("e", "mr")]

    def sign(name: str, default: str) -> str:
        return default if (found := node.find(f"{tag}Pr/{name}")) is None else str(found.get("val", ""))

    if tag == "f" and sign("type", "") == "noBar":
        return f"{parts['num']} choose {parts['den']}"
    if tag in _FORMS:
        return _FORMS[tag].format_map(parts)
    if tag == "rad":
        return f"{parts['e']}^(1/{parts['deg']})" if parts["deg"] else f"√{parts['e']}"
    if tag == "d":
        return sign("begChr", "(") + sign("sepChr", "|").join(items) + sign("endChr", ")")
    if tag == "nary":
        limits = "".join(mark + parts[name] for mark, name in (("_", "sub"), ("^", "sup")) if parts[name])
        return f"{sign('chr', '∫')}{limits} {''.join(items)}"
    if tag == "acc":
        return parts["e"] + sign("chr", "\u0302")
    if tag in ("m", "eqArr", "mr"):
        return (", " if tag == "mr" else "; ").join(items)
    # A space keeps a power or a fraction apart from the factor next to it.
    text, previous = "", ""
    for kind, term in terms:
        touching = text[-1:].isalnum() and term[:1].isalnum()
        text += " " * (touching and (kind == "f" or previous not in ("r", ""))) + term
        previous = kind if term else previous
    return text
