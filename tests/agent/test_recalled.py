"""`reply.recalled`: what a turn was shown, kept by reference."""

from mempage.testing import FakeModel, say

SAID, NOTE = "I had a spare key cut, number 73519.", "The spare key is under the pot."
FOUND = "keys() → The spare key is brass."


def ask(agent):
    """Sent again, a message gets its first answer."""
    return agent.send("Where is the spare key?", id="asked")


def texts(reply):
    return sorted(hit.text for hit in reply.recalled)


def test_it_is_what_the_prompt_had_and_outlasts_a_reindex_and_an_export(make_agent, tmp_path):
    agent = make_agent(model=(model := FakeModel([say("Under the pot.")])))
    called = {"role": "assistant", "content": "", "tool_calls": [{"id": "1", "name": "keys", "args": {}}]}
    result = {"role": "tool", "tool_call_id": "1", "content": "The spare key is brass."}
    agent.memory.recall.add([{"role": "user", "content": SAID, "id": "1"}, called, result], "old")
    agent.memory.recall.add([{"role": "user", "content": "Rain fell.", "id": "1", "time": "2020-01-01"}], "older")
    agent.memory.archival.add([NOTE, "Owls hunt at night."])
    reply = ask(agent)
    stored = [SAID, NOTE, FOUND, "Rain fell.", "Owls hunt at night."]
    assert texts(reply) == sorted(text for text in stored if text in model.requests[0].text)
    assert {SAID, NOTE, FOUND} <= set(texts(reply))
    assert NOTE in reply._repr_html_() and NOTE in reply.recalled._repr_html_()

    agent.memory.reindex()
    agent.memory.export(tmp_path / "ada.jsonl")
    (heir := make_agent("heir", model=FakeModel())).memory.load(tmp_path / "ada.jsonl")
    assert texts(ask(agent)) == texts(ask(heir)) == texts(reply)


def test_what_is_forgotten_redacted_or_deleted_does_not_come_back(make_agent):
    agent = make_agent(model=FakeModel([say("Somewhere.")]))
    agent.memory.recall.add([("user", SAID)], "old")
    agent.memory.archival.add(NOTE)
    (note,) = [hit for hit in ask(agent).recalled if hit.text == NOTE]
    agent.memory.redact("73519")
    agent.memory.redact(note.id)
    assert texts(ask(agent)) == [SAID.replace("73519", "[redacted]"), NOTE]
    agent.memory.forget(hits := ask(agent).recalled)
    assert texts(ask(agent)) == []
    agent.memory.restore(hits)
    assert len(ask(agent).recalled) == 2
    agent.memory.archival.delete(note.id)
    agent.memory.delete_thread("old")
    assert texts(ask(agent)) == []


def test_in_jupyter_a_passage_links_to_its_file(make_agent, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "house notes.txt").write_text(NOTE)
    (agent := make_agent()).memory.archival.ingest("house notes.txt")
    assert 'href="./house%20notes.txt"' in ask(agent)._repr_html_()
