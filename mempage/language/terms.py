"""Text to index terms. Changing this needs a migration that rebuilds the keyword index."""

import re
import unicodedata
from functools import lru_cache

from py_rust_stemmers import SnowballStemmer

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: no spaces between words, or endings glued on.
UNSPACED = (
    "\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u9fff"
    "\uac00-\ud7a3\uf900-\ufaff\U00020000-\U000323af"
)
# Indic vowel signs are not `\w`, yet belong to their words.
_RUN = re.compile(rf"([{UNSPACED}]+)|((?:[^\W_{UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+)")
_ASCII_WORD = re.compile(r"[a-z0-9]+")
# English with these marks would take the slow way, which is there for other scripts.
_TYPOGRAPHY = re.compile("[\u2013\u2014\u2018\u2019\u201c\u201d\u2026\u2192]")
# What people leave out when they type: accents, the vowel marks of Hebrew, Arabic and Syriac, and invisible marks.
_OPTIONAL = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670"
    "\u06d6-\u06ed\u0730-\u074a\u00ad\u200c\u200d\u2060\ufe00-\ufe0f]"
)
# Letters that Unicode does not take apart.
_PLAIN = str.maketrans(dict(zip("ıđðłøħŧٱىیک", "iddlohtاييك", strict=True)) | {"æ": "ae", "œ": "oe", "þ": "th"})
# C#, C++ and B+ are not C and B.
_SIGNED = re.compile(r"(?<![a-z0-9])([a-z])(#(?![a-z])|\+\+(?![a-z])|\+(?![a-z0-9]))")
_SIGNS = {"#": "sharp ", "++": "plusplus ", "+": "plus "}
_MAX_WORD = 40
_stemmer = SnowballStemmer("english")

# The stemmer leaves these alone, and talk about the past is full of them.
_FORMS = """go went gone, buy bought, bring brought, think thought, teach taught, catch caught, make made,
    take took taken, give gave given, get got gotten, see saw seen, meet met, run ran, win won, lose lost,
    write wrote written, eat ate eaten, drink drank, drive drove driven, fly flew flown, find found,
    feel felt, keep kept, begin began begun, break broke broken, build built, choose chose chosen,
    come came, draw drew drawn, fall fell fallen, grow grew grown, hear heard, hold held, know knew known,
    pay paid, say said, sell sold, send sent, sing sang sung, sleep slept, speak spoke spoken, spend spent,
    swim swam, tell told, wear wore worn, ride rode ridden, forget forgot forgotten, become became,
    child children, man men, woman women, foot feet, tooth teeth, mouse mice"""
_IRREGULAR = {form: base for base, *forms in map(str.split, _FORMS.split(",")) for form in forms}


def normalised(text: str) -> str:
    if text.isascii():
        return text.lower()
    apart = unicodedata.normalize("NFKD", unicodedata.normalize("NFKC", text).casefold())
    return unicodedata.normalize("NFC", _OPTIONAL.sub("", apart)).translate(_PLAIN)


@lru_cache(maxsize=50_000)
def stem(word: str) -> str:
    if len(word) == 2 and word[0] == "0" and word.isdigit():
        return word[1]  # as in a date or a time
    word = word[:_MAX_WORD]
    return str(_stemmer.stem_word(_IRREGULAR.get(word, word))) if word.isalpha() else word


def terms(text: str) -> list[str]:
    """Stems of words; and of unspaced runs, each character and each pair."""
    text = normalised(text if text.isascii() else _TYPOGRAPHY.sub(" ", text))
    if "#" in text or "+" in text:
        text = _SIGNED.sub(lambda found: found[1] + _SIGNS[found[2]], text)
    if text.isascii():
        return list(map(stem, _ASCII_WORD.findall(text)))
    found: list[str] = []
    for unspaced, word in _RUN.findall(text):
        if word:
            found.append(stem(word))
        else:
            found += unspaced
            found += (unspaced[at : at + 2] for at in range(len(unspaced) - 1))
    return found
