"""The part of a message that may tell of the user. Shown a question, a small model notes down its answer."""

import re

from mempage.language.vocabulary import content_of

_MAX_CHARS = 3000
_EDGE_CHARS = 500
_SHORT_REPLY_CHARS = 60
_LEFT_OUT = "(quoted text)"
_PASTED = re.compile(r'```.*?(?:```|\Z)|^>[^\n]*|[:：]\s*(?:"[^"]{20,}"|“[^”]{12,}”|「[^」]{12,}」)', re.DOTALL | re.M)
_SENTENCE = re.compile(r".+?(?:[.!?]+(?=\s|$)|[。！？]+|$)", re.MULTILINE)
_CLAUSE_END = re.compile(r"(?<=[,;])\s|(?<=[，；])")
# Many people type no question mark. Some drop "I" too, so "did a marathon" is no question, nor ", who is a nurse".
_OPENS_QUESTION = (
    r"(?:what|why|how)s?|any (?:tip|trick|idea|advice)s?|(?:was|were|did|do|will) (?:it|that|this|there|i|we|you|they)"
    r"|(?:is|are|does|can|could|should|would) (?:it|that|this|there|the|an?|i|we|you|they|my)"
)
_ASKS = re.compile(
    r"(?:[?？]|[吗呢]。?)$|^(?:(?:who|where)s?|which)\b[^.!]*$"
    rf"|(?:^|, )(?:(?:and|so|but) )?(?:{_OPENS_QUESTION})\b[^.!,]*$"
    r"|(?<![没不有])(?:什么|啥|怎么|咋|如何|哪(?!怕)|多[少远久]|几[次点岁号]|([要是能会])不\1)(?![^，]{0,3}[都也])[^，。！]*$",
    re.IGNORECASE,
)
# "Is honey safe for my baby?" tells of a baby, while "what is my baby called?" tells nothing.
_TELLS = re.compile(r"\b(?:my|our|i'?m|i am|i'?ve|i have|as an?|call me)\b|我[的家们是有在对]|叫我", re.IGNORECASE)
_ASKS_OF_MEMORY = re.compile(
    r"^\W*(?:(?:what|who|where|when|which)(?:'?s| \w+)?(?: is| are| was| were)? (?:my|our)|do you (?:know|remember))\b"
    r"|^我.{0,12}(?:什么|哪|谁|几|多少)",
    re.IGNORECASE,
)
_TASK = re.compile(
    r"^(?:(?:please|pls|now|just|also|briefly|quickly),? |请|麻烦你?|[帮给]我|简[单短]地?|随便|再)*"
    r"(?:(?:write|translate|explain|summari[sz]e|describe|define|fix|suggest|recommend|convert|calculate|list"
    r"|(?:tell|give|show|find) me)\b|(?:写|翻译|解释|总结|改|推荐|介绍|[说讲](?:说|讲|一下))(?!.*了))",
    re.IGNORECASE,
)
_STANDING = re.compile(r"\b(?:always|never|from now on|in future|every time)\b|以后|今后|总是|每次|永远", re.IGNORECASE)
_FORGET = re.compile(r"^(?:please |can you |请)*(?:forget\b|忘[掉记了])", re.IGNORECASE)


def asks(sentence: str) -> bool:
    return _ASKS.search(sentence.strip()) is not None


def _told_in(sentence: str) -> str:
    if _STANDING.search(sentence) and not _FORGET.search(sentence) and re.search(r"(?i)\byou\b|你", sentence):
        return sentence
    if _FORGET.search(sentence) or (
        _TASK.search(sentence) and not (_TELLS.search(sentence) or _STANDING.search(sentence))
    ):
        return ""
    if not asks(sentence):
        return sentence
    *before, question = _CLAUSE_END.split(sentence)
    return sentence if _TELLS.search(question) and not _ASKS_OF_MEMORY.search(question) else " ".join(before)


def speaks_of_self(statement: str) -> bool:
    """Chinese leaves the subject out, and marks what has happened instead."""
    return re.search(r"(?i)\b(?:i|im|ive|we|my|our)\b|^\(asked: |我|了", statement) is not None


def sentences_of(statement: str) -> list[str]:
    """The user's own, without the question that they answer."""
    return [sentence.strip() for sentence in _SENTENCE.findall(re.sub(r"^\(asked: .*?[?？]\) ", "", statement))]


def statement_in(text: str, said_before: str = "") -> str:
    """Empty if there is none. A short reply comes with the assistant's question, without which it means nothing."""
    text = _PASTED.sub(f" {_LEFT_OUT}", text.replace("’", "'"))
    if len(text) > _MAX_CHARS:
        # What the user says of a pasted document stands in a short paragraph before or after it.
        first, *_, last = [*text.strip().splitlines(), *text.strip().splitlines()[-1:]]
        text = "\n".join(line for line in (first, last) if len(line) <= _EDGE_CHARS) or text[:_MAX_CHARS]
    told = " ".join(filter(None, (_told_in(sentence.strip()) for sentence in _SENTENCE.findall(text))))
    asked = [sentence.strip() for sentence in _SENTENCE.findall(said_before[-600:]) if asks(sentence)]
    if not content_of(told.replace(_LEFT_OUT, "")):
        return ""
    return f"(asked: {asked[-1]}) {told}" if asked and len(text) <= _SHORT_REPLY_CHARS else told
