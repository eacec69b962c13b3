import re
from datetime import UTC, datetime

from mempage.testing import FakeModel, call, say

SATURDAY = datetime(2026, 3, 14, 9, tzinfo=UTC)


def test_the_summariser_reads_dates_and_no_memory_calls(make_agent):
    model = FakeModel(default=say("OK"))
    agent = make_agent(model=model, context_window=4096, embeddings=False, clock=lambda: SATURDAY, timezone="UTC")
    model.then(call("conversation_search", inner_thoughts="Musing", query="heron", request_heartbeat=True), say("No."))
    agent.send("Seen any birds?")
    for _ in range(12):
        agent.send("We walked along the river until the light faded. " * 20)
    read = model.summary_requests[0].last.text
    assert "user (2026-03-14): Seen any birds?" in read
    assert "assistant: No." in read
    assert not re.search("heron|Musing|conversation_search", read)
