"""A rule-based stand-in for a model, to try mempage without a key.

It keeps nothing between calls and reads only its prompt, so it forgets whenever memory fails.
"""

import json
import re
from itertools import combinations
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from mempage.entries import SEND
from mempage.language.sentences import is_question, sentences
from mempage.models.scripted import ScriptedModel, call, say

LABEL = "(offline stand-in)"

_HAN = re.compile("[\u4e00-\u9fff]")
_NAME = re.compile(r"(?:my name is|call me|我叫|我的名字(?:是|叫))\s*(.+?)(?: and |[,.!，。！]|$)", re.IGNORECASE)
_FACT = re.compile(
    r"\bI(?: am|'m| live| like| love| hate| prefer| work| have| moved)\b|\bmy [\w' ]{1,30} (?:is|are)\b"
    r"|我(?:住在|搬到|喜欢|讨厌|是|有|在.+工作|对.+过敏)|我的.{1,10}[是叫]",
    re.IGNORECASE,
)
_TOPICS = {
    "name": re.compile(f"{_NAME.pattern}|^(?:Name|名字叫): ", re.IGNORECASE),
    "home": re.compile(r"\bI (?:live|moved)\b|我(?:住在|搬到)", re.IGNORECASE),
    "work": re.compile(r"\bI work\b|我在.+工作", re.IGNORECASE),
}
_RECALLED = re.compile(
    r'^- (?:[^\n:]* said: "(.*?)"(?: \(part of \w+\))?|[^\n:]*: (.*?))$(\n  \((?:Outdated|Lapsed))?',
    re.DOTALL | re.MULTILINE,
)
_NOTE = re.compile(
    r"^(?:please )?(?:remember(?: that)?|note(?: that)?|请?记住)[:：,，]?\s*(.+)", re.IGNORECASE | re.DOTALL
)
_ADD = re.compile(r"^add to (?:the )?(\S+?)(?: block)?: *(.+)", re.IGNORECASE | re.DOTALL)
_SWAP = re.compile(r'^in (?:the )?(\S+?)(?: block)?, replace "(.+)" with "(.*)"', re.IGNORECASE)
_USE = re.compile(r'^call (\w+) with (\w+) "(.*)"', re.IGNORECASE)
_SHARE = re.compile(r"^file in the shared archive: *(.+)", re.IGNORECASE | re.DOTALL)
_FORGET = re.compile(r"^(?:(?:please )?forget(?: that| about)?\b|请?忘[记掉了])\s*(.*?)[.!。！]?$", re.IGNORECASE)
_REMIND = [
    re.compile(r"^(?:please )?remind me (?!to )(?P<when>.+?) to (?P<text>.+)", re.IGNORECASE),
    re.compile(
        r"^(?:please )?remind me to (?P<text>.+?) (?P<when>(?:in \d|at \d|every|tomorrow|tonight|on \w+day).*?)[.!]?$",
        re.IGNORECASE,
    ),
    re.compile(r"^请?(?P<when>.+?)提醒我(?P<text>.+)"),
]
_HIT = re.compile(r"^[mp][0-9a-f]+ \((.*?)\): (.*?)(?=^[mp][0-9a-f]+ \(|\Z)", re.MULTILINE | re.DOTALL)
_FILLER = frozenset(
    "the and you your what who where when which how did does was are about tell know remember say said can "
    "have for with that this 我 的 是 什 么 吗 你 哪 里 谁 了 在 多 少".split()
)


def _section(text: str, tag: str) -> str:
    found = re.search(rf"\[{tag}\]\n(.*?)\n\[/{tag}\]", text, re.DOTALL)
    return found[1] if found else ""


def _words(text: str) -> set[str]:
    found = (
        set(re.findall(r"[a-z0-9]{3,}|[\u4e00-\u9fff]", text.lower().replace("moved", "live").replace("搬到", "住在")))
        - _FILLER
    )
    return {word.removesuffix("s")[:5] for word in found}


def _asks(sentence: str) -> bool:
    return is_question(sentence) or sentence.lower().startswith("tell me")


def _best(question: str, texts: list[str]) -> str | None:
    """The statement that shares the most words with the question, if that is half of them."""
    asked = _words(question)
    statements = [s for text in texts for s in sentences(text) if not _asks(s) and LABEL not in s]
    best = max(statements, key=lambda statement: len(asked & _words(statement)), default="")
    return best if best and len(asked & _words(best)) * 2 >= max(len(asked), 1) else None


def _hits(text: str) -> list[str]:
    return [hit for about, hit in _HIT.findall(text) if LABEL not in hit and not re.search("tool|outdated", about)]


def _recalled(text: str) -> list[str]:
    lines = [(said or noted) for said, noted, ended in _RECALLED.findall(text) if not ended]
    return [line for line in lines if LABEL not in line and "→" not in line]


def _topic(fact: str) -> str:
    return next((topic for topic, pattern in _TOPICS.items() if pattern.search(fact)), "other")


def _verdict(old: str, new: str) -> str:
    """One has only one name, home and job."""
    if _words(old) <= _words(new) or _words(new) <= _words(old):
        return "same"
    return "outdated" if _topic(old) == _topic(new) != "other" else "both true"


def _learned(asked: str) -> dict[str, Any]:
    """The answer to one of learning's questions. Facts are the user's own sentences."""
    if pair := re.match(r"OLD: (.*)\nNEW: (.*)", re.sub(r" \(said .*", "", asked)):
        return {"verdict": _verdict(*pair.groups())}
    if asked.startswith("KNOWN"):
        pairs = combinations(re.findall(r"^- (.*)", asked, re.MULTILINE), 2)
        return {"pairs": [{"new": new, "other": old} for old, new in pairs if _verdict(old, new) != "both true"]}
    if asked.startswith("CHAT"):
        found = re.search(r"^call: (\w+).*?^follow-up: (?:No\b|不对)\W*([^\n]+)", asked, re.MULTILINE | re.DOTALL)
        tool, rule = found.groups() if found else ("", "")
        return {"evidence": "correction" if found else "none", "tool": tool, "proof": rule, "rule": rule}
    if asked.startswith("SENTENCE"):
        return {"parts": []}
    if asked.startswith("TEXTS"):
        banned, texts = _words(asked.rpartition("KINDS:")[2]), re.findall(r"^(\d+)\. (.*)", asked, re.MULTILINE)
        return {"texts": [{"number": number, "of_those_kinds": bool(banned & _words(text))} for number, text in texts]}
    return {
        "facts": [
            {"message": number, "quote": one, "fact": one, "topic": _topic(one), "core": True}
            for number, text in re.findall(r'<message number="(\d+)".*?>(.*?)</message>', asked, re.DOTALL)
            for one in sentences(text)
            if (_NAME.search(one) or _FACT.search(one)) and len(one) <= 200 and not (_asks(one) or _FORGET.match(one))
        ]
    }


def _saves(text: str, known: list[str]) -> list[Any]:
    calls, known = [], list(known)
    for sentence in sentences(text):
        if _asks(sentence) or len(sentence) > 200:
            continue
        name = _NAME.search(sentence)
        facts = [f"{'名字叫' if _HAN.search(name[0]) else 'Name'}: {name[1]}"] if name else []
        if _FACT.search(sentence.replace(name[0], "") if name else sentence):
            facts.append(sentence)
        for fact in (fact for fact in facts if fact not in known):
            old = next((line for line in known if name and line.startswith(("Name: ", "名字叫: "))), None)
            edit = {"old": old, "new": fact} if old and fact is facts[0] else {"memory": fact}
            tool = "core_memory_replace" if "old" in edit else "core_memory_save"
            calls += call(tool, inner_thoughts="Worth keeping.", section="human", **edit).tool_calls
            known = [line for line in known if line != edit.get("old")] + [fact]
    return calls


def _order(text: str, known: list[str], status: str) -> AIMessage | None:
    """The call for one of three set phrases, by which a team's agents can be told what to write where."""
    asked: dict[str, Any] = {"inner_thoughts": "As asked.", "request_heartbeat": True}
    if (add := _ADD.match(text)) and add[2] not in known:
        return call("core_memory_save", **asked, section=add[1], memory=add[2])
    if swap := _SWAP.match(text):
        return call("core_memory_replace", **asked, section=swap[1], old=swap[2], new=swap[3])
    if (share := _SHARE.match(text)) and (tag := re.search(r"tag it (shared:\S+)", status)):
        return call("archival_memory_insert", **asked, content=share[1], tags=[tag[1]])
    return None


class OfflineModel(ScriptedModel):
    model_name: str = "offline stand-in"

    def _answer(self, messages: list[BaseMessage], tools: list[dict[str, Any]]) -> AIMessage:
        if not tools and "[TRANSCRIPT]" in messages[-1].text:
            return AIMessage(_summary(messages[-1].text))
        if not tools and messages[0].text.startswith("You fill in a profile"):
            return AIMessage(json.dumps(_profile(messages[0].text, messages[-1].text), ensure_ascii=False))
        if not tools and "Answer in JSON." in messages[0].text:
            return AIMessage(json.dumps(_learned(messages[-1].text), ensure_ascii=False))
        offered = {tool["function"]["name"] for tool in tools}
        opening = _opening(messages)
        prompt = messages[opening].text
        steps = messages[opening + 1 :]
        memory = _section(messages[0].text, "MEMORY")
        known = [line for line in memory.splitlines() if not line.startswith(("[", "("))]
        known = [line for line in known if f"No longer true: {line}\n" not in prompt]
        known += re.findall(r"^Now true: (.*)", prompt, re.MULTILINE)
        if transcript := _section(prompt, "TRANSCRIPT"):
            told = "\n".join(re.findall(r"^\S+ \([^)\n]*user[^)\n]*\): (.*)", transcript, re.MULTILINE))
            return AIMessage("", tool_calls=[] if steps else _saves(told, known))
        outcome = _decide(prompt, steps, known, offered)
        if isinstance(outcome, AIMessage):
            return outcome
        text, thought = outcome
        return say(f"{LABEL} {text}", thought) if SEND in offered else AIMessage(f"{LABEL} {text}")


def _opening(messages: list[BaseMessage]) -> int:
    """Where the turn begins. mempage marks that message with its status; other programs do not."""
    human = [at for at, message in enumerate(messages) if message.type == "human"]
    return max((at for at in human if "[STATUS]" in messages[at].text), default=max(human, default=0))


def _decide(prompt: str, steps: list[BaseMessage], known: list[str], offered: set[str]) -> AIMessage | tuple[str, str]:
    text = re.sub(r"\[(EVENT|RECALLED|BLOCK)\b[^]]*\]\n.*?\n\[/\1\]|\[STATUS\].*", "", prompt, flags=re.DOTALL).strip()
    if not text:
        return "Noted: " + _section(prompt, "EVENT").partition("\nIt is due.")[0], "An event."
    chinese = bool(_HAN.search(text))
    done = {c["name"] for step in steps if isinstance(step, AIMessage) for c in step.tool_calls}
    can = offered - done
    results = [step.text for step in steps if step.type == "tool"]
    question = next((sentence for sentence in reversed(sentences(text)) if _asks(sentence)), None)
    if "set_reminder" in offered and (remind := next(filter(None, (form.match(text) for form in _REMIND)), None)):
        if not done:
            return call("set_reminder", inner_thoughts="As asked.", request_heartbeat=True, **remind.groupdict())
        return results[-1].partition(". ")[0] + ".", "Say how it went."
    if (use := _USE.match(text)) and use[1] in offered:
        if not done:
            return call(use[1], **{use[2]: use[3]})
        # It cannot follow a lesson, so it shows what a model would have read.
        lessons = re.findall(r"^- (Lesson for .*)", _section(prompt, "RECALLED"), re.MULTILINE)
        return " ".join([results[-1], *lessons]), "Say how it went."
    if "You have forgotten it" in _section(prompt, "EVENT"):
        return "It is forgotten.", "Say how it went."
    if results and results[-1].startswith("Nothing was forgotten"):
        return "I have nothing in those words, so I forgot nothing.", "Say how it went."
    if "memory_forget" in can and (forget := _FORGET.match(text)):
        return call("memory_forget", inner_thoughts="As asked.", request_heartbeat=True, about=forget[1])
    if not done and "core_memory_save" in can:
        if order := _order(text, known, _section(prompt, "STATUS")):
            return order
        if (note := _NOTE.match(text)) and not question and not _FACT.search(text):
            return call("archival_memory_insert", inner_thoughts="A note to keep.", content=note[1])
        if calls := _saves(text, known):
            calls[-1]["args"]["request_heartbeat"] = True
            return AIMessage("", tool_calls=calls)
    if not question:
        if failure := next((step.text for step in steps if getattr(step, "status", None) == "error"), None):
            return f"{'没能保存' if chinese else 'I could not save that'}: {failure}", "The save failed."
        if done:
            return "记住了。" if chinese else "I will remember that.", "Saved; now answer."
        return "好的。" if chinese else "I see. Tell me a fact about yourself, or ask for one.", "Nothing to save."
    sources = {"core memory": known, "recalled memories": _recalled(_section(prompt, "RECALLED"))}
    sources["a search"] = [hit for result in results for hit in _hits(result)]
    for source, texts in sources.items():
        if found := _best(question, texts):
            return f"我记得：{found}" if chinese else f"I remember: {found}", f"Found in {source}."
    for search in ("conversation_search", "archival_memory_search"):
        if search in can:
            return call(search, inner_thoughts="Not in view; search.", query=question)
    return "我不知道。" if chinese else "I do not know that.", "Nothing found."


def _profile(instructions: str, facts: str) -> dict[str, str]:
    """It fills a text field only from a fact that names it, as in "my town is Leeds"."""
    fields = json.loads(instructions.rpartition("\n")[2]).get("properties", {})
    texts = [name for name, spec in fields.items() if spec.get("anyOf", [spec])[0].get("type") == "string"]
    found = {n: re.findall(rf"(?i)\b{re.escape(n.replace('_', ' '))}(?: is|:) (.+?)\.? \(said", facts) for n in texts}
    return {name: values[-1] for name, values in found.items() if values}


def _summary(prompt: str) -> str:
    earlier = _section(prompt, "SUMMARY").removeprefix(f"{LABEL} Topics: ")
    said = re.findall(r"^user \(.*?\): (.*)", _section(prompt, "TRANSCRIPT"), re.MULTILINE)
    topics = [*filter(None, earlier.split("; ")), *(line[:24].replace(";", "") + "…" for line in said)]
    return f"{LABEL} Topics: " + "; ".join(topics[-8:])
