"""Where sentences end, in any script, and which of them ask."""

import re

from mempage.language.terms import UNSPACED

_ASKING = "?？؟\u037e፧⁇⁈⁉"
# These have no other use, so they end a sentence even with no space after them.
_SURE_STOPS = "。｡！？؟۔।॥։።፧။។"
_CLOSERS = "\"'”’»」』）)]*_"
_STOP = re.compile(rf"[.!{_ASKING}{_SURE_STOPS}]+[{re.escape(_CLOSERS)}]*")
_GOES_ON = re.compile(rf"[^\s{UNSPACED}]")
_SHORTENED = re.compile(r"(?:\b(?:Mrs?|Ms|Drs?|Prof|S[rt]|Sra|Jr|Mt|vs|[A-HJ-Z])|\b[^\W\d]\.[^\W\d])$")
_UNMARKED_QUESTION = re.compile(
    r"^(?:(?:what|who|where|when|which|why|how)(?:['’]?s| (?:is|are|was|were|do|does|did|can|should|many|much))"
    r"|(?:do|did|can|could|would|are|have) you)\b[^.!,]*$"
    r"|(?:吗|嗎|ですか|ますか|っけ|([行好对是要])不\1)。?$"
    r"|(?<![没不])(?:什么|什麼|哪[里儿个]|谁|多少)(?![^，]{0,3}[都也])[^，。！]{0,20}$",
    re.IGNORECASE,
)


def sentences(text: str) -> list[str]:
    """Each stands in the text as it is returned, with its closing marks. A line break ends a sentence too."""
    found = []
    for line in text.splitlines():
        start = 0
        for stop in _STOP.finditer(line):
            if _ends_sentence(line, start, stop):
                found.append(line[start : stop.end()])
                start = stop.end()
        found.append(line[start:])
    return [stripped for sentence in found if (stripped := sentence.strip())]


def _ends_sentence(line: str, start: int, stop: re.Match[str]) -> bool:
    if stop[0][0] in _SURE_STOPS:
        return True
    if _GOES_ON.match(line, stop.end()):  # 3.5, or a web address
        return False
    if stop[0] != ".":
        return True
    numbers_an_item = stop.start() - start < 5 and line[start : stop.start()].strip().isdigit()
    return not (numbers_an_item or _SHORTENED.search(line, max(start, stop.start() - 5), stop.start()))


def is_question(sentence: str) -> bool:
    """By its mark, in any language. English, Chinese and Japanese questions are often known without one."""
    if sentence.rstrip(f" .!！{_CLOSERS}").endswith(tuple(_ASKING)):
        return True
    return len(sentence) <= 200 and _UNMARKED_QUESTION.search(sentence.strip()) is not None


def only_asks(text: str) -> bool:
    """It states nothing."""
    return all(map(is_question, sentences(text)))
