"""Gemini's activity from Google Takeout: single exchanges, newest first, labelled in the account's language."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from mempage.transfer.chats import Chat

# Labels that no colon marks as one.
_LABEL = re.compile(r"(?:Prompted|Asked|Said|Hiciste la petición|Υποβλήθηκε το ερώτημα):?\s|[^:：\n]{1,40}(?:：|:\s)")
_CHAT_LINK = re.compile(r"gemini\.google\.com/(?:[\w-]+/)*?(?:app|gem)/(?:[\w-]+/)*([\w-]+)")
# With fewer prompts, words that open them all may be the user's own.
_ENOUGH_PROMPTS = 5


def read(activities: list[dict[str, Any]]) -> Iterator[Chat]:
    from mempage.documents.readers.html import html_text

    own = [one for one in activities if one.get("safeHtmlItem") or re.search("Gemini|Bard", str(one["header"]))]
    own.sort(key=lambda one: str(one.get("time")))
    label = _label({_title(one) for one in own if one.get("safeHtmlItem")} or set(map(_title, own)))
    chats: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    prompts = 0
    for one in own:
        title, time = _title(one), one.get("time")
        link = _CHAT_LINK.search(f"{one.get('details')} {one.get('titleUrl')}")
        reply = "\n\n".join(html_text(item["html"]) for item in one.get("safeHtmlItem") or ())
        # The others record feedback, or the use of a feature.
        if reply or (title.startswith(label) if label else link):
            prompts += 1
            files = (f"[file: {f['name'] if isinstance(f, dict) else f}]" for f in one.get("attachedFiles") or ())
            said = {"user": "\n".join([title.removeprefix(label), *files]).strip(), "assistant": reply}
            messages = ({"role": role, "content": text, "time": time} for role, text in said.items() if text)
            chats[link[1] if link else str(time)] += messages
    for id, chat in chats.items():
        if chat:
            yield Chat(chat, chat[0]["content"], id, chat[0]["time"])
    yield Chat(left_out=Counter({"activities without a prompt": len(activities) - prompts}))


def _title(activity: dict[str, Any]) -> str:
    return str(activity.get("title") or "").replace("\xa0", " ").lstrip()


def _label(titles: set[str]) -> str:
    """The words before each prompt, such as "Prompted ". Some languages have none."""
    labels = Counter(found[0] for title in titles if (found := _LABEL.match(title)))
    for label, count in labels.most_common(1):
        if 2 * count >= len(titles):
            return label
    if len(titles) < _ENOUGH_PROMPTS:
        return ""
    columns = zip(*(title.split(" ")[:-1] for title in titles), strict=False)
    return "".join(f"{words[0]} " for words in takewhile(lambda words: len(set(words)) == 1, columns))
