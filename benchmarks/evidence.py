"""How often all of a question's evidence is in the first prompt, uncut, and how many tokens that takes.

    python -m benchmarks.evidence PATH... [--half held-out] [--embeddings NAME]

It needs no chat model. Each question is sent to an `Agent` with default settings, on a thread of its own, which is then
deleted. Small talk and unrelated requests are sent too, and should bring next to nothing.
benchmarks/data_sets.py says what a PATH holds.
"""

import argparse
import re
from collections import defaultdict
from contextlib import contextmanager
from datetime import UTC, datetime

import numpy as np

from benchmarks.data_sets import HALVES, chats_in, embeddings_named, filled
from benchmarks.messages import SMALL_TALK, UNRELATED
from mempage import Agent
from mempage.language.tokens import estimate
from mempage.testing import FakeModel, say

WINDOWS = {"default": None, "8,192": 8192}
IDLE = {"messages of small talk": SMALL_TALK, "unrelated requests": UNRELATED}


@contextmanager
def asking(options, window=None):
    """Yields a function from a message and its time to the [RECALLED] section of its first prompt."""
    model, now = FakeModel(default=say("Noted.")), [datetime.now(UTC)]

    def recalled(text, when):
        now[0] = when
        agent.send(text, "asking")
        agent.memory.delete_thread("asking")
        found = re.search(r"\[RECALLED\].*\[/RECALLED\]", model.requests.pop().last.text, re.DOTALL)
        return found[0] if found else ""

    with Agent(model=model, context_window=window, clock=lambda: now[0], **options) as agent:
        yield recalled


def measure(path, half, embeddings):
    complete, shown, idle = (defaultdict(lambda: defaultdict(list)) for _ in range(3))
    for number, chat in enumerate(chats_in(path, half)):
        texts = {message["id"]: message["content"].strip() for message in chat.messages}
        with filled(chat.messages, embeddings) as (_, options):
            for name, window in WINDOWS.items():
                with asking(options, window) as recalled:
                    for question in (question for question in chat.questions if question["evidence"]):
                        section = recalled(question["question"], chat.asked_at(question))
                        for kind in ("all", question["kind"]):
                            complete[name][kind].append(all(texts[cited] in section for cited in question["evidence"]))
                            shown[name][kind].append(estimate(section))
                    for kind, messages in IDLE.items() if not (number or window) else ():
                        idle[name][kind] += [estimate(recalled(text, chat.asked_at({}))) for text in messages]
    print(f"\n{path}, {half}: questions with all their evidence, and the median of the tokens shown")
    print(f"{'window':44}" + "".join(f"{name:>18}" for name in WINDOWS))
    for kind, own in sorted(complete["default"].items(), key=lambda pair: (pair[0] != "all", pair[0])):
        cells = (f"{np.mean(complete[name][kind]):12.1%}{np.median(shown[name][kind]):6.0f}" for name in WINDOWS)
        print(f"{kind:38}{len(own):6}" + "".join(cells))
    for kind, counts in idle["default"].items():
        some = np.count_nonzero(counts)
        print(f"Of {len(counts)} {kind}, {some} bring any memory. The mean is {np.mean(counts):.0f} tokens.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--half", choices=HALVES, default="tuning")
    parser.add_argument("--embeddings", default="local", help='an embedder\'s name or folder, or "off"')
    args = parser.parse_args()
    for path in args.paths:
        measure(path, args.half, embeddings_named(args.embeddings))


if __name__ == "__main__":
    main()
