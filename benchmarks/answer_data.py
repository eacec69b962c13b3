"""Reads the histories in histories/.

`@ time` starts a sitting, and the last gives the time of the questions. `> user | assistant` is an exchange.
`? kind | question | right | stale` is a question: all patterns of `right`, joined by ` & `, must match. A question
with no patterns is about something never said, and the answer has to admit that.
"""

import random
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.data_sets import Chat

FOLDER = Path(__file__).with_name("histories")
_HAN = "[\u4e00-\u9fff]"
_PADDING = {
    True: [
        "It depends a little on the details, so take this as a rule of thumb.",
        "Sources differ on the finer points, but they agree on that much.",
        "If it would help, I can go through it step by step, or give an example.",
        "People often find it simpler in practice than it sounds at first.",
        "There is more to say about the background, should you want it.",
        "When in doubt, a second opinion is seldom wasted.",
    ],
    False: [
        "具体情况可能有所不同，这只是一般的说法。",
        "不同资料在细节上略有出入，但大体是一致的。",
        "如果需要，我可以一步一步地讲，或者举个例子。",
        "实际上往往没有听起来那么复杂。",
        "相关的背景还有不少，想了解的话可以继续问。",
        "拿不准的时候，多听听别的意见也没有坏处。",
    ],
}


def read(path):
    messages, questions, rng = [], [], random.Random(0)
    for line in path.read_text(encoding="utf-8").splitlines():
        mark, fields = line[:1], line[2:].split(" | ")
        if mark == "@":
            now = datetime.fromisoformat(fields[0]).replace(tzinfo=UTC)
        elif mark == "?":
            questions.append(dict(zip(("kind", "question", "right", "stale"), fields, strict=False)))
        elif mark == ">":
            # Assistants are wordy, which is what makes a history outgrow the window.
            reply = " ".join([fields[1], *rng.sample(_PADDING[not re.search(_HAN, line)], 5)])
            for role, text in (("user", fields[0]), ("assistant", reply)):
                now += timedelta(minutes=1)
                messages.append({"role": role, "content": text, "time": now.isoformat(), "id": str(len(messages))})
    asked = [{"id": f"{path.stem}-{at}", "asked_at": now.isoformat(), **one} for at, one in enumerate(questions)]
    return Chat(path.stem, messages, asked)
