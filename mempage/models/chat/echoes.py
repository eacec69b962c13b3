"""Takes copies of the prompt's sections, and calls written as text, out of a reply. Look-alikes stay."""

import re

from mempage.language.markup import CODE, RECALLED_OPENING, trimmed

# Each is known by words that mempage wrote in it.
_OPENING = (
    rf"^\[(?:(RECALLED)\]\n{re.escape(RECALLED_OPENING)}|(STATUS)\]\nNow: [^\n]* Out of view: "
    r"|(MEMORY)\]\n\[BLOCK [^\n]* \d+/\d+)"
)
_COPY = re.compile(rf"{_OPENING}.*?\[/(?:\1|\2|\3)\]", re.DOTALL | re.MULTILINE)
_MAY_BECOME_ONE = re.compile(
    rf"{_OPENING}.*|^\[[A-Z]{{0,8}}(?:\](?:\n[^\n]*)?)?\Z|\A`{{1,3}}\w*\s*\Z", re.DOTALL | re.MULTILINE
)
# A tag with nothing after it is a call that broke off, unless it is the last word of a sentence.
_CALL_BEGINS = r"<tool_call>\s*(?=\{|<function)|(?<![\w,] )<tool_call>\s*\Z"
_WRITTEN_CALL = re.compile(rf"{CODE}|(?:{_CALL_BEGINS})(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_ONLY_A_FENCED_CALL = re.compile(r"```\w*\s*(<tool_call>(?:(?!\n```).)*)(?:\n```)?", re.DOTALL)


def split_calls(text: str) -> tuple[str, list[str]]:
    """The text without the calls that a server has failed to parse, and those. One that prose shows as code is text."""
    if "<tool_call>" not in text:
        return text, []
    text = fenced[1] if (fenced := _ONLY_A_FENCED_CALL.fullmatch(text)) else text
    calls = [found[1].strip() for found in _WRITTEN_CALL.finditer(text) if found.lastindex]
    return _WRITTEN_CALL.sub(lambda found: "" if found.lastindex else found[0], text), calls


def without_echoes(text: str, *, is_whole: bool = True) -> str:
    """Of a text that is not whole, an end that may become a copy or a call is held back too."""
    text = _COPY.sub("", text)
    return trimmed(text if is_whole else _MAY_BECOME_ONE.sub("", text))
