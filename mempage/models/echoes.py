"""Takes the prompt's markup out of a plain-text reply. A small model copies sections, and names tools in brackets."""

import re

from mempage.window.prompt import OWN_LINES

_CODE = re.compile(r"(```.*?(?:```|\Z))", re.DOTALL)
_ECHO = re.compile(
    r"^\[(MEMORY|RECALLED|STATUS|EVENT|SUMMARY)\]\n.*?\[/\1\]"
    # Cut off, or still being written. After a lone [MEMORY], though, comes the answer.
    r"|^\[(?:RECALLED|STATUS)\]\n.*|^\[BLOCK [^]\n]*\].*?(?:\[/BLOCK\]|\Z)"
    r"|^\[/?(?:MEMORY|RECALLED|STATUS|BLOCK|(?i:send_message|request_heartbeat))\]:? *"
    rf"|^(?:{'|'.join(map(re.escape, OWN_LINES))})$(?:\n-[^\n]*)*\n?"
    r"| ?\(id m\d+\)",
    re.DOTALL | re.MULTILINE,
)
_OPEN_MARKER = re.compile(r"^\[[^]\n]{0,40}\]?\Z| ?\((?:i(?:d(?: m?\d*)?)?)?\Z", re.MULTILINE)


def without_echoes(text: str, *, is_whole: bool = True) -> str:
    """Code stays as it is. Of a text that is not whole, an end that may become a marker is held back too."""
    if not is_whole:
        before, _, line = text.rpartition("\n")
        is_ours = line and any(own.startswith(line) for own in OWN_LINES)
        text = before if is_ours else _OPEN_MARKER.sub("", text)
    parts = _CODE.split(text)
    return "".join(part if at % 2 else _ECHO.sub("", part) for at, part in enumerate(parts)).strip()
