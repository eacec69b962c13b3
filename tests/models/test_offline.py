"""The stand-in has to be good enough for the demo and the manual."""


def test_the_offline_model_forgets_and_sets_reminders(make_agent):
    agent = make_agent(model="offline", embeddings=False, reminders=True)
    for text in ("I like jazz.", "I live in Oslo.", "Forget that I like jazz", "Remind me in 20 minutes to stir"):
        agent.send(text)
    assert agent.memory.core["human"].value == "I live in Oslo."
    assert [reminder.text for reminder in agent.reminders()] == ["stir"]


def test_the_offline_model_learns_and_replaces_facts(make_agent):
    agent = make_agent(model="offline", embeddings=False)
    said = {"2025-01-10": "I live in Leeds. I like jazz. Is it raining?", "2025-07-12": "I moved to Bristol."}
    agent.memory.recall.add([{"role": "user", "content": text, "time": day} for day, text in said.items()])
    report = agent.learn()
    assert [one.text for one in report.kept] == ["I live in Leeds.", "I like jazz.", "I moved to Bristol."]
    assert [one.text for one in report.ended] == ["I live in Leeds."]
    assert agent.memory.core["human"].value == "I moved to Bristol."
