"""Bytes to text, in whichever encoding they were saved.

Statistical detection misreads short files, so the likely encodings are tested by rule first.
"""

import codecs
import re

from charset_normalizer import from_bytes

from mempage.errors import InputError

# UTF-32's little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
    "\ufeff".encode("gb18030"): "gb18030",
}
_OTHERS = ["gb18030", "big5", "cp932", "cp949", "cp1251"]
_SAMPLE = 64_000
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19\x1c-\x1f]")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_ACCENTED_WORD = re.compile(r"(?<![A-Za-z])[A-Za-z]*+[^\x00-\x7f](?:[A-Za-z]|[^\x00-\x7f])*")
_PUNCTUATION = re.compile("[“”„‘’«»–—…•·¿¡\xa0\xad€£©®™]")
_LETTERS = re.compile("[A-Za-zÀ-ÖØ-öø-ÿŒœŠšŽžŸ]+")
_SIGN = re.compile("[A-Za-z]*[°±²³µ´¼½¾×÷§¶¢¥ªº‰†][A-Za-z]*")


def decode(data: bytes, declared: str | None = None) -> str:
    """With every line ending as "\\n". `declared` is what the file says of itself, which may be wrong."""
    text = _decoded(data, declared)
    if len(_CONTROL.findall(text, 0, _SAMPLE)) > 2 + min(len(text), _SAMPLE) // 100:
        raise InputError("It is binary data, not text.")
    return text.lstrip("\ufeff").rstrip("\x1a\0").replace("\r\n", "\n").replace("\r", "\n")


def unicode_encoding(start: bytes) -> str | None:
    """What a byte order mark says or, without one, where the zero bytes of UTF-16 fall."""
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[0::2].count(0), start[1::2].count(0)
    # Chinese in UTF-16 has few zeros, but unlike text with a stray zero it is far from valid UTF-8.
    needed = len(start) // (200 if start.decode(errors="replace").count("\ufffd") * 10 > len(start) else 8)
    if max(even, odd) > max(needed, 2 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _decoded(data: bytes, declared: str | None) -> str:
    if encoding := unicode_encoding(data[:_SAMPLE]):
        if (text := _strictly(data, encoding)) is not None:
            return text
        if encoding != "utf-8-sig":
            raise InputError(f"It is binary data, or damaged {encoding.upper()} text.")
    text = data.decode(errors="replace")
    damaged = text.count("\ufffd")
    # Other encodings rarely form valid UTF-8, so this much of it means UTF-8 with a few bad bytes.
    if not damaged or damaged * 10 <= len(text) - len(text.encode("ascii", "ignore")):
        return text
    if _strictly(data, "utf-8") is not None:
        return text
    # Editors leave a Western declaration in place when they save in another encoding.
    if declared and not re.search("utf|ascii|8859-1$|latin-?1|1252", declared):
        named = "gb18030" if declared.startswith("gb") else declared
        if (found := _strictly(data, named)) is not None:
            return found
    return _guessed(data)


def _guessed(data: bytes) -> str:
    western, chinese = _strictly(data, "cp1252"), _strictly(data, "gb18030")
    if western and _looks_western(_telling(western)):
        return western
    # Korean and Japanese come first, since their bytes are often well-formed Chinese too.
    for encoding, fits in (("cp949", _looks_korean), ("cp932", _looks_japanese), ("euc_jp", _looks_japanese)):
        if (text := _strictly(data, encoding)) and fits(_telling(text)):
            return text
    if chinese and _looks_like_gb(_telling(chinese)):
        return chinese
    if guess := from_bytes(data, cp_isolation=_OTHERS, preemptive_behaviour=False).best():
        return str(guess)
    raise InputError("It is binary data, or text in an encoding that cannot be told. Save it as UTF-8.")


def _strictly(data: bytes, encoding: str) -> str | None:
    try:
        return data.decode(encoding)
    except (ValueError, LookupError):
        return None


def _telling(text: str) -> str:
    """A sample from where the text stops being ASCII."""
    start = max(0, found.start() - 40) if (found := _NOT_ASCII.search(text)) else 0
    return text[start : start + _SAMPLE]


def _looks_western(text: str) -> bool:
    words = _ACCENTED_WORD.findall(text)
    return sum(all(map(_is_western, _PUNCTUATION.split(word))) for word in words) >= 0.8 * len(words)


def _is_western(word: str) -> bool:
    if word.isascii() or _SIGN.fullmatch(word):
        return True
    accented = len(_NOT_ASCII.findall(word))
    return (
        bool(_LETTERS.fullmatch(word))
        and (accented == 1 or accented <= len(word) * 0.7)
        and (word[1:].islower() or word.replace("ß", "").isupper() or len(word) == 1)
    )


def _looks_korean(text: str) -> bool:
    """Chinese read as Korean gives many ideographs among the syllables, and no spaces between them."""
    letters = {char for char in _NOT_ASCII.findall(text) if char.isalpha()}
    everyday = sum("가" <= char <= "힣" and len(char.encode("euc_kr")) == 2 for char in letters)
    return everyday >= max(5, 0.95 * len(letters)) and bool(re.search("[가-힣] [가-힣]", text))


def _looks_japanese(text: str) -> bool:
    """Kana, and otherwise only the everyday half of the ideographs."""
    wide = _NOT_ASCII.findall(text)
    kana = sum("ぁ" <= char <= "ー" for char in wide)
    everyday = sum(b"\xa1" < char.encode("euc_jp", "ignore") < b"\xd0" for char in wide)
    return kana >= 0.15 * len(wide) and everyday >= 0.95 * len(wide)


def _looks_like_gb(text: str) -> bool:
    """Most pairs of bytes are some character in GB18030, but in other encodings' text they are rare ones."""
    wide = _NOT_ASCII.findall(text)
    return sum(map(_is_usual_in_gb, wide)) >= 0.8 * len(wide)


def _is_usual_in_gb(char: str) -> bool:
    return (
        char < "\u2100"
        or bool(char.encode("gb2312", "ignore"))
        # The everyday traditional characters.
        or b"\xa4" < char.encode("big5", "ignore") < b"\xc7"
        # Four-byte forms alternate with digits in a way that does not happen by chance.
        or len(char.encode("gb18030")) == 4
    )
