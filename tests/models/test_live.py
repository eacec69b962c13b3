"""Thirty turns against a real endpoint. It proves protocol handling, not the quality of answers.

    MEMPAGE_LIVE_BASE_URL=http://127.0.0.1:8080/v1 MEMPAGE_LIVE_MODEL=name pytest tests/models/test_live.py

MEMPAGE_LIVE_API_KEY gives a key, MEMPAGE_LIVE_WINDOW the window to configure (4096), and
MEMPAGE_LIVE_REPLY the most tokens of a reply (512), which a slow server wants lower.
"""

import os

import pytest

LIVE = {name: os.environ.get(f"MEMPAGE_LIVE_{name.upper()}") for name in ("base_url", "model", "api_key")}
TOPICS = ["My name is Ada and I keep bees.", "我住在杭州，喜欢喝龙井茶。", "What do you remember about me?"]
FILLER = " We walked along the river and talked about nothing much, until the light began to fade."


@pytest.mark.skipif(not LIVE["model"], reason="opt-in: set MEMPAGE_LIVE_MODEL and MEMPAGE_LIVE_BASE_URL")
def test_thirty_turns_with_compaction(make_agent):
    window = int(os.environ.get("MEMPAGE_LIVE_WINDOW", "4096"))
    reply_tokens = int(os.environ.get("MEMPAGE_LIVE_REPLY", "512"))
    agent = make_agent(**LIVE, context_window=window, reply_tokens=reply_tokens, max_steps=3)
    said = [f"{number}. {TOPICS[number % 3]}{FILLER * 5}" for number in range(30)]
    for number, message in enumerate(said):
        reply = list(agent.stream(message))[-1] if number % 2 else agent.send(message)
        assert reply.stop_reason in ("reply", "max_steps")
    assert [message.text for message in agent.memory.recall.messages() if message.role == "user"] == said
    assert agent.context().summary
