"""Plain-text spellings of what a page shows by position or style."""

import re
import unicodedata
from itertools import chain, cycle

from mempage.entries import storable

# U+2E80 to U+2EF3, as in Unicode's EquivalentUnifiedIdeograph.txt. NFKC maps only the Kangxi radicals after them.
_RADICALS = (
    "⺀厂乛乚乙亻冂𠘨刀刂卜㔾小小兀尣尢𡯂巳幺彑𫜹忄心扌攵⺚旡日月歺母民氵氺灬爫爫丬牛犭王𤴔目示礻𥫗糹纟罓罒㓁冗𦉫羊𦍌𦍋耂"
    "肀聿肉𦥑艹艹艹虎衤覀西见角𧢲讠贝𧾷车辶辶辶邑钅長镸长门𨸏阝雨青韦页风飞食𩙿飠饣𩠐马骨鬼鱼鸟卤麦黄黾斉齐歯齿竜龙龜亀龟"
)
_PLAIN = {
    **dict(enumerate(_RADICALS, 0x2E80)),
    **{code: unicodedata.normalize("NFKC", chr(code)) for code in (*range(0x2F00, 0x2FD6), *range(0xFB00, 0xFB07))},
    # Word's bullets, in the Symbol and Wingdings fonts.
    **dict.fromkeys([0xF0B7, 0xF0A7], "•"),
    # Soft hyphens and spaces of no width.
    **dict.fromkeys([0xAD, 0x200B, 0x2060, 0xFEFF], ""),
}
_DISGUISED = re.compile(f"[{''.join(map(chr, _PLAIN))}]")
_NO_POWER = re.compile(r"(?i)st|nd|rd|th|ère|ème|er|re|tm|\[.*\]|[^\w+−-]*|[ºª]")
# By font, the characters that show a ticked box, an empty box, a tick and a cross.
_TICKS = {
    "": ("☑☒✅🗹🗷", "☐□⬜🔲", "✓✔", "✗✘❌"),
    "wingdings": ("þýx", "¨o", "ü", "û"),
    "wingdings2": ("QRST", "£*", "P", "O"),
}
_ROMAN = list(
    zip((1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1), "m cm d cd c xc l xl x ix v iv i".split(), strict=True)
)


def normalised(text: str) -> str:
    """Without the look-alike and invisible characters that hide a word from a search."""
    return unicodedata.normalize("NFC", _DISGUISED.sub(lambda found: _PLAIN[ord(found[0])], storable(text)))


def grouped(term: str) -> str:
    return term if re.fullmatch(r"[-−+]?(\d+(\.\d+)?|[^\W\d]+|.?)|\([^()]*\)", term) else f"({term})"


def raised(text: str) -> str:
    """10^6, but 1st and a reference such as [2]."""
    core = text.strip()
    return text if _NO_POWER.fullmatch(core) else text.replace(core, f"^{grouped(core)}")


def lowered(text: str, before: str) -> str:
    """H2O, as people search for it, but x_i and 101_2."""
    core = text.strip()
    is_plain = not core or (core.isdigit() and before[-1:].strip("0123456789"))
    return text if is_plain else text.replace(core, f"_{grouped(core)}")


def struck(text: str) -> str:
    return text.replace(core, f"~~{core}~~") if (core := text.strip()) else text


def box(is_ticked: object) -> str:
    return "[x]" if is_ticked else "[ ]"


def tick(char: str, font: str = "") -> str:
    """The mark of a checklist that a bullet or a symbol shows, if it shows one."""
    family = re.search("wingdings[23]?|$", re.sub(r"\W", "", font.lower()))
    # Programs also store a symbol font's characters in the private range from U+F000.
    char = chr(ord(char) & 0xFF) if len(char) == 1 and "\uf020" <= char <= "\uf0ff" else char.rstrip("\ufe0f")
    shapes = chain(_TICKS[""], _TICKS.get(family[0] if family else "", ()))
    return next(
        (mark for chars, mark in zip(shapes, cycle((box(True), box(False), "✓", "✗"))) if char in set(chars)), ""
    )


def numeral(number: int, style: str) -> str:
    """`style` is how the first item is numbered: 1, 01, a, A, i, I, 一, 甲 or ①."""
    if not 0 < number < 4000:
        return str(number)
    if style in ("a", "A"):
        return chr(ord(style) + (number - 1) % 26) * ((number + 25) // 26)
    if style in ("i", "I"):
        text = ""
        for value, letters in _ROMAN:
            times, number = divmod(number, value)
            text += letters * times
        return text.upper() if style == "I" else text
    if style == "一":
        places = zip(f"{number:04}", ("千", "百", "十", ""), strict=True)
        text = "".join("零" if digit == "0" else " 一二三四五六七八九"[int(digit)] + unit for digit, unit in places)
        return re.sub("^一十", "十", re.sub("零+", "零", text).strip("零"))
    series = {"甲": "甲乙丙丁戊己庚辛壬癸", "①": "①②③④⑤⑥⑦⑧⑨⑩⑪⑫⑬⑭⑮⑯⑰⑱⑲⑳"}.get(style, "")
    return series[number - 1 : number] or str(number).zfill(2 if style == "01" else 1)
