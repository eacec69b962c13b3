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
_ACCENT = re.compile("[\u0300-\u036f]")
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
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()


@lru_cache(maxsize=50_000)
def stem(word: str) -> str:
    if not word.isascii():
        word = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", word)))
    word = word[:_MAX_WORD]
    return str(_stemmer.stem_word(_IRREGULAR.get(word, word))) if word.isalpha() else word


def terms(text: str) -> list[str]:
    """Stems of words; and of unspaced runs, each character and each pair."""
    if text.isascii():
        return list(map(stem, _ASCII_WORD.findall(text.lower())))
    found: list[str] = []
    for unspaced, word in _RUN.findall(normalised(text)):
        if word:
            found.append(stem(word))
        else:
            found += unspaced
            found += (unspaced[at : at + 2] for at in range(len(unspaced) - 1))
    return found
