"""Takes copies of the prompt's sections out of a plain-text reply. What only looks like one stays."""

import re

from mempage.language.markup import RECALLED_OPENING

# Each is known by words that mempage wrote in it.
_OPENING = (
    rf"^\[(?:(RECALLED)\]\n{re.escape(RECALLED_OPENING)}|(STATUS)\]\nNow: [^\n]* Out of view: "
    r"|(MEMORY)\]\n\[BLOCK [^\n]* \d+/\d+)"
)
_COPY = re.compile(rf"{_OPENING}.*?\[/(?:\1|\2|\3)\]", re.DOTALL | re.MULTILINE)
_MAY_BECOME_ONE = re.compile(rf"{_OPENING}.*|^\[[A-Z]{{0,8}}(?:\](?:\n[^\n]*)?)?\Z", re.DOTALL | re.MULTILINE)


def without_echoes(text: str, *, is_whole: bool = True) -> str:
    """Of a text that is not whole, an end that may become a copy is held back too."""
    text = _COPY.sub("", text)
    return (text if is_whole else _MAY_BECOME_ONE.sub("", text)).strip()
