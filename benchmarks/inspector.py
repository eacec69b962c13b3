"""How the page, live and as a file, copes with a long history. `--picture` draws the one in the README instead."""

import argparse
import random
import tempfile
import time
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

from mempage import Agent
from mempage.entries import Entry
from mempage.stores.recall.history import add_history
from tests.support.browser import chromium
from tests.support.embeddings import WordEmbeddings
from tests.support.serving import TOKEN, serving

START = datetime(2026, 3, 2, 9, tzinfo=UTC)
# It is measured twice, since the first run warms up the browser.
SHORT = 1000
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def history(size: int) -> list[Entry]:
    """Messages of about 200 characters, with a compaction every 200."""
    rng, words = random.Random(0), [f"word{number}" for number in range(5000)]
    entries = []
    for at in range(size):
        text, when = " ".join(rng.choices(words, k=22)), START.timestamp() + at * 60
        entry = Entry(id=str(at), role="assistant" if at % 2 else "user", text=text, time=when)
        if at % 2:
            entry["thoughts"], entry["tokens"] = "A short thought.", [14_000 + at % 200 * 70, 0, 0]
        elif at % 200 == 0 and at:
            entry["role"], entry["start"] = "summary", at
        entries.append(entry)
    return entries


def timed(page, url: str) -> dict[str, float]:
    def open_page():
        page.goto(url)
        page.wait_for_selector("#view > *")

    def read_newest():
        page.click("#tabs >> text=Conversations")
        page.click(".thread a")
        page.wait_for_selector(".message")

    def search(words):
        page.fill("#filter", words)
        page.wait_for_selector(f"mark >> text={words.split()[0]}")

    actions = {
        "open": open_page,
        "newest messages": read_newest,
        "first matches": lambda: search("word424"),
        "all matches": lambda: page.wait_for_selector("#totals >> text=/ matches$/"),
        "next search": lambda: search("word17 word99"),
    }
    times = {}
    for name, action in actions.items():
        start = time.perf_counter()
        action()
        page.evaluate(PAINTED)
        times[name] = time.perf_counter() - start
    return times


def measure(folder: Path, size: int) -> None:
    """Beside a short history, in the same run."""
    results = {}
    with chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(300_000)
        for messages in (SHORT, SHORT, size):
            with Agent(model="offline", data_dir=tempfile.mkdtemp(dir=folder), embeddings=False) as agent:
                add_history(agent.memory._store, "diary", history(messages))
                start = time.perf_counter()
                path = agent.memory.inspect(folder / f"{len(results)}-{messages}.html")
                print(
                    f"{messages:,} messages: {path.stat().st_size / 1e6:.1f} MB in {time.perf_counter() - start:.1f} s"
                )
                with serving(agent) as url:
                    results["live", messages] = timed(page, f"{url}/?token={TOKEN}")
                    results["file", messages] = timed(page, path.as_uri())
    for form in ("live", "file"):
        for name, took in results[form, size].items():
            print(f"{form}, {name}: {took:.2f} s, {took / results[form, SHORT][name]:.1f} times that of {SHORT:,}")


def picture(folder: Path, target: Path) -> None:
    ticks = count()
    options = {"clock": lambda: START + timedelta(seconds=next(ticks)), "timezone": "UTC", "learn": True}
    told = {
        "2025-02-03": "Hello! I work at the mill. The hours are long.",
        "2025-06-21": "Find me a cake recipe. I am allergic to peanuts.",
        "2025-11-17": "Big news! I work at the harbour office.",
    }
    with Agent("ada", model="offline", data_dir=folder, embeddings=WordEmbeddings(), **options) as agent:
        agent.memory.recall.add([{"role": "user", "content": text, "time": day} for day, text in told.items()])
        agent.learn(progress=False)
        for message in ("Where do I work?", "I live in Lisbon.", "What am I allergic to?"):
            agent.send(message)
        agent.learn(progress=False)
        with serving(agent) as url, chromium() as browser:
            page = browser.new_page(viewport={"width": 1200, "height": 600})
            page.goto(f"{url}/?token={TOKEN}")
            page.wait_for_selector(".fact")
            page.screenshot(path=target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--picture", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.picture:
            picture(Path(folder), args.picture)
        else:
            measure(Path(folder), args.messages)


if __name__ == "__main__":
    main()
