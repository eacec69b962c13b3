"""Tool rules work by what is offered."""

import pytest

from mempage import errors
from mempage.testing import FakeModel, call, say


@pytest.fixture
def ran():
    return []


@pytest.fixture
def start(make_agent, ran):
    def tool(name):
        def run(fail: bool = False) -> str:
            """A tool."""
            ran.append(name)
            return "Done" if not fail else 1 / 0

        run.__name__ = name
        return run

    def make(rules, *script, **options):
        model, tools = FakeModel(script, default=say("OK")), list(map(tool, ["login", "pay", "receipt"]))
        return make_agent(model=model, tools=tools, tool_rules=rules, embeddings=False, **options), model

    return make


def offers(model):
    """For each request its tools or, if there are many, which of the test's are missing."""
    names = [[tool["function"]["name"] for tool in request.tools] for request in model.requests]
    return [n if len(n) < 4 else {"login", "pay", "receipt"} - set(n) for n in names]


def test_a_first_tool_comes_before_any_call_or_word_in_each_turn(start, ran):
    script = [[call("pay"), say("Paid")], call("login", fail=True), call("login"), call("pay"), say("OK")]
    agent, model = start({"login": {"first": True}}, *script, "Just words", call("login"))
    assert [event.text for event in agent.stream("Pay") if event.type == "text"] == ["OK"]
    assert ran == ["login", "login", "pay"] and "Call login first" in model.requests[1].last.text
    assert agent.send("Again").text == "OK" and "Call login first" in model.requests[6].last.text
    assert offers(model) == [["login"]] * 3 + [set()] * 2 + [["login"]] * 2 + [set()]


def test_a_model_that_will_not_call_it_may_speak_in_the_end_but_not_act(start, ran):
    agent, model = start({"login": {"first": True}}, "No", "No", "No", call("pay"), "I cannot")
    assert agent.send("Pay").text == "I cannot" and not ran
    assert offers(model)[-1] == ["send_message", "login"]


def test_one_tool_follows_another_even_after_the_reply_and_a_restart(start, ran):
    rules = {"core_memory_save": {"then": "receipt"}}
    save = call("core_memory_save", section="human", memory="Paid")
    assert start(rules, [save, say("Saved")], require_approval=["core_memory_save"])[0].send("Hi").pending
    agent, model = start(rules, call("pay"), call("receipt"), say(""))
    assert agent.resume("approve").text == "Saved" and ran == ["receipt"]
    assert offers(model) == [["receipt"], ["receipt"], set()]


def test_a_last_tool_ends_the_turn_once_it_has_worked(start):
    agent, _ = start({"pay": {"last": True}}, call("pay", fail=True), call("pay", request_heartbeat=True))
    assert ((reply := agent.send("Pay")).steps, reply.stop_reason) == (2, "silent")
    assert agent.send("Thanks").text == "OK"


def test_a_limit_counts_parallel_calls_and_starts_anew_each_turn(start, ran):
    agent, model = start({"pay": {"limit": 2}}, [call("pay") for _ in range(3)], call("pay"), say("OK"), call("pay"))
    agent.send("Pay")
    assert ran == ["pay"] * 2 and "2 time(s)" in model.requests[1].last.text
    agent.send("Again")
    assert ran == ["pay"] * 3 and offers(model) == [set(), {"pay"}, {"pay"}, set(), set()]


def test_rules_that_leave_no_tool_leave_the_reply(start):
    agent, model = start({"pay": {"then": "pay", "limit": 1}}, call("pay"))
    assert agent.send("Pay").text == "OK" and offers(model)[-1] == ["send_message"]


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"fly": {"first": True}}, "'fly'"),
        ({"pay": {"then": ["fly"]}}, "'fly'"),
        ({"pay": {"last": True, "then": "receipt"}}, "cannot both"),
        ({"send_message": {"limit": 1}}, "send_message cannot"),
        ({"pay": {"limit": 0}}, "tool_rules"),
        ({"pay": {"frist": True}}, "tool_rules: there is no key 'frist'"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(start, rules, cause):
    with pytest.raises(errors.ConfigError, match=cause):
        start(rules)
