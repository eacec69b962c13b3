"""`MemoryMiddleware` among other middleware, and with apps that keep their own history."""

from types import SimpleNamespace
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as stock
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage, convert_to_messages
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.types import Command

from mempage import MemoryMiddleware, errors
from mempage.testing import FakeModel, call

THREAD = {"configurable": {"thread_id": "t"}}
pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")
either_order = pytest.mark.parametrize("ours", ["first", "last"])
either_mode = pytest.mark.parametrize("paging", [True, False])


def look(shelf: int) -> str:
    """What is on a shelf."""
    return f"Item QX-{shelf}77. " + "dust " * 100


@pytest.fixture
def memory(make_memory):
    return make_memory(embeddings=False)


@pytest.fixture
def make_app(storage):
    made = []

    def make(model, *others, ours="last", agent_id="ada", saver=True, tools=(look,), system=None, **options):
        made.append(MemoryMiddleware(agent_id, blocks={"human": "Keeps bees"}, embeddings=False, **storage, **options))
        middleware = [made[-1], *others] if ours == "first" else [*others, made[-1]]
        saver = InMemorySaver() if saver else None
        return create_agent(model, tools, system_prompt=system, middleware=middleware, checkpointer=saver)

    yield make
    for middleware in made:
        middleware.close()


def tell(app, *messages, config=THREAD, **options):
    return app.invoke({"messages": list(messages)}, config, **options)["messages"]


def stored(memory, *roles):
    return [m.text for m in memory.recall.messages("t") if m.role in (roles or ("user", "assistant"))]


class Selector(FakeModel):
    def with_structured_output(self, *_, **__):
        return SimpleNamespace(invoke=lambda *_, **__: {"tools": ["look", "core_memory_save"]})


def routed(model):
    from langchain_core.decisions import ChoiceAnswer

    answer = ChoiceAnswer.model_construct(type="choice", choice="only", probabilities={"only": 1.0}, confidence=1.0)
    choices = {"only": stock.ModelChoice(model, "All"), "other": stock.ModelChoice(model, "None")}
    classifier = SimpleNamespace(
        invoke=lambda asked: SimpleNamespace(choices=dict.fromkeys(asked["questions"], answer))
    )
    return stock.ModelRouterMiddleware(choices=choices, instructions="Choose.", classifier=classifier)


def harmless():
    safe = SimpleNamespace(noul=0.0)
    classifier = SimpleNamespace(invoke=lambda asked: SimpleNamespace(nouls=dict.fromkeys(asked["questions"], safe)))
    return stock.AutoModeMiddleware(tools=["look"], classifier=classifier)


STOCK = {
    "AutoModeMiddleware": lambda *_: harmless(),
    "ContextEditingMiddleware": lambda *_: stock.ContextEditingMiddleware(edits=[stock.ClearToolUsesEdit(50, keep=0)]),
    "FilesystemFileSearchMiddleware": lambda _, folder: stock.FilesystemFileSearchMiddleware(root_path=str(folder)),
    "HumanInTheLoopMiddleware": lambda *_: stock.HumanInTheLoopMiddleware({"look": True}),
    "LLMToolEmulator": lambda *_: stock.LLMToolEmulator(tools=["look"], model=FakeModel(summary="Item QX-177.")),
    "LLMToolSelectorMiddleware": lambda *_: stock.LLMToolSelectorMiddleware(model=Selector()),
    "ModelCallLimitMiddleware": lambda *_: stock.ModelCallLimitMiddleware(run_limit=3),
    "ModelFallbackMiddleware": lambda model, _: stock.ModelFallbackMiddleware(model),
    "ModelRefusalMiddleware": lambda *_: stock.ModelRefusalMiddleware(),
    "ModelRetryMiddleware": lambda *_: stock.ModelRetryMiddleware(initial_delay=0),
    "ModelRouterMiddleware": lambda model, _: routed(model),
    "PIIMiddleware": lambda *_: stock.PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True),
    "ProviderToolSearchMiddleware": lambda *_: stock.ProviderToolSearchMiddleware(),
    "ShellToolMiddleware": lambda _, folder: stock.ShellToolMiddleware(folder),
    "SummarizationMiddleware": lambda *_: stock.SummarizationMiddleware(
        FakeModel(), trigger=("messages", 5), keep=("messages", 2)
    ),
    "TodoListMiddleware": lambda *_: stock.TodoListMiddleware(),
    "ToolCallLimitMiddleware": lambda *_: stock.ToolCallLimitMiddleware(run_limit=3),
    "ToolErrorMiddleware": lambda *_: stock.ToolErrorMiddleware(lambda *_: "Failed."),
    "ToolRetryMiddleware": lambda *_: stock.ToolRetryMiddleware(),
    "ToolSearchMiddleware": lambda *_: stock.ToolSearchMiddleware(searchable_tools=["conversation_search"]),
}


def test_every_middleware_that_langchain_ships_is_tried():
    classes = {name: getattr(stock, name) for name in stock.__all__ if name != "AgentMiddleware"}
    assert STOCK.keys() == {n for n, c in classes.items() if isinstance(c, type) and stock.AgentMiddleware in c.__mro__}


@either_order
@pytest.mark.parametrize("name", STOCK)
def test_beside_a_stock_middleware(make_app, memory, tmp_path, name, ours):
    failure = [RuntimeError("down")] if name in ("ModelRetryMiddleware", "ModelFallbackMiddleware") else []
    steps = [call("look", shelf=1), call("core_memory_save", section="human", memory="Has a shed"), "Found.", "Found."]
    model = FakeModel([*failure, *steps])
    app = make_app(model, STOCK[name](model, tmp_path), ours=ours, system="Be brief.")
    tell(app, "Check the shelf")
    if name == "HumanInTheLoopMiddleware":
        app.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert tell(app, "Well?")[-1].text == "Found."
    assert stored(memory) == ["Check the shelf", "Found.", "Well?", "Found."]
    assert "QX-177" in memory.recall.search("QX-177")[0].text
    for request in model.requests:
        assert request.system.startswith("Be brief.")
        assert request.text.count("Keeps bees") == 1
    assert "Has a shed" in model.requests[-1].text
    assert "Well?" in model.requests[-1].last.text


@either_order
@either_mode
def test_one_requests_edits_reach_the_model_and_not_recall(make_app, memory, ours, paging):
    @stock.wrap_model_call
    def inject(request, handler):
        return handler(request.override(messages=[HumanMessage("Weather: sleet"), *request.messages]))

    model = FakeModel([*(call("look", shelf=number) for number in (1, 2, 3)), "Done."])
    clearing = stock.ContextEditingMiddleware(edits=[stock.ClearToolUsesEdit(trigger=200, keep=1)])
    tell(make_app(model, clearing, inject, ours=ours, paging=paging), "Check the shelves")
    assert [item in model.requests[-1].text for item in ("QX-177", "QX-377")] == [False, True]
    assert model.requests[-1].text.count("sleet") == 1
    assert stored(memory, "user", "event") == ["Check the shelves"]
    assert ["QX-" in text for text in stored(memory, "tool")] == [True] * 3


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda messages: messages[-1:], ["Two"]),
        (lambda messages: [*messages[:-1], HumanMessage("Docs"), messages[-1]], ["One", "ok", "Docs", "Two"]),
        (lambda messages: [*messages, SystemMessage("Docs")], ["One", "ok", "Two", "Docs"]),
        (lambda messages: [type(m)(m.text.upper()) for m in messages], ["ONE", "OK", "TWO"]),
        (lambda messages: [HumanMessage(f"Docs, {messages[-1].text}")], ["Docs, Two"]),
    ],
)
def test_a_request_is_sent_as_an_earlier_middleware_left_it(make_app, memory, change, expected):
    @stock.wrap_model_call
    def edit(request, handler):
        return handler(request.override(messages=change(request.messages)))

    app = make_app(model := FakeModel(default="ok"), edit)
    tell(app, "One")
    tell(app, "Two")
    assert all(text in message.text for text, message in zip(expected, model.requests[-1].messages[1:], strict=True))
    assert stored(memory) == ["One", "ok", "Two", "ok"]


@either_order
def test_recall_has_the_redacted_words_and_the_edited_call(make_app, memory, ours):
    model = FakeModel([call("look", shelf=1), "Write to bob@example.org"])
    guards = [stock.PIIMiddleware("email", apply_to_output=True), stock.HumanInTheLoopMiddleware({"look": True})]
    app = make_app(model, *guards, ours=ours)
    tell(app, "I am eve@example.org")
    edit = {"type": "edit", "edited_action": {"name": "look", "args": {"shelf": 2}}}
    app.invoke(Command(resume={"decisions": [edit]}), THREAD)
    everything = memory.recall.messages("t", internal=True)
    assert stored(memory) == ["I am [REDACTED_EMAIL]", "Write to [REDACTED_EMAIL]"]
    assert "QX-277" in stored(memory, "tool")[0]
    assert memory.redact("example.org", dry_run=True).messages == 0 < len(everything)


@either_order
@pytest.mark.parametrize("history", ["checkpointer", "with ids", "without ids"])
def test_what_the_app_summarised_is_not_sent_again(make_app, memory, ours, history):
    model = FakeModel(lambda request: f"Answer {len(model.requests)}")
    summariser = stock.SummarizationMiddleware(FakeModel(summary="Gist"), trigger=("messages", 6), keep=("messages", 3))
    app, messages = make_app(model, summariser, ours=ours, saver=history == "checkpointer"), []
    for number in range(7):
        output = tell(app, *messages, f"Question {number}")
        plain = [*messages, ("user", f"Question {number}"), ("assistant", output[-1].text)]
        messages = {"checkpointer": [], "with ids": output, "without ids": plain}[history]
        sent = model.requests[-1].messages[1:]
        assert all(held.text in message.text for held, message in zip(output[:-1], sent, strict=True))
    assert "Gist" in model.requests[-1].text
    assert stored(memory, "user", "event") == [f"Question {number}" for number in range(7)]
    assert len(stored(memory, "assistant")) == 7


def test_an_app_that_trims_its_state_keeps_a_short_window_and_all_of_recall(make_app, memory, make_agent, monkeypatch):
    @stock.after_model
    def trim(state, _):
        return {"messages": [RemoveMessage(id=message.id) for message in state["messages"][:-2]]}

    monkeypatch.setattr("mempage.middleware.thread._SLACK_ROWS", 4)
    app = make_app(model := FakeModel(default="ok"), trim)
    for number in range(9):
        tell(app, "The gate code is 7351" if not number else "yes")
    tell(app, "Which gate code was it?")
    assert stored(memory, "assistant") == ["ok"] * 10
    assert [message.type for message in model.requests[-1].messages] == ["system", "human", "ai", "human"]
    assert "7351" in model.requests[-1].last.text
    assert "SUMMARY]" not in model.requests[-1].system
    assert len(make_agent(embeddings=False).context("t").messages) <= 12


def test_without_a_checkpointer_a_lone_message_goes_on_from_recall_through_a_retry(make_app):
    model = FakeModel(["Noted", RuntimeError("down"), call("look", shelf=1), "Done"])
    app = make_app(model, stock.ModelRetryMiddleware(initial_delay=0), saver=False, prefetch=False)
    tell(app, "I like apples")
    tell(app, "Well?")
    assert all("apples" in request.text for request in model.requests)


def test_a_fallback_is_asked_the_question_that_a_filter_refused(make_app, memory):
    refusal = RuntimeError("Blocked by the content filter")
    second = FakeModel(default="Gladly")
    app = make_app(FakeModel([refusal]), stock.ModelFallbackMiddleware(second))
    tell(app, "About bees")
    assert "About bees" in second.requests[0].last.text
    assert stored(memory) == ["About bees", "Gladly"]


@either_order
@either_mode
def test_core_memory_survives_a_dynamic_prompt(make_app, ours, paging):
    @stock.dynamic_prompt
    def prompt(_):
        return "You are support."

    model = FakeModel(default="ok")
    tell(make_app(model, prompt, stock.TodoListMiddleware(), ours=ours, paging=paging), "Hi")
    assert model.requests[0].system.startswith("You are support.")
    assert model.requests[0].system.count("Keeps bees") == 1


@either_order
def test_the_apps_cache_marks_stay_and_there_are_never_more_than_four(make_app, ours):
    sent = []

    @stock.wrap_model_call
    def record(request, _):
        bound = request.model.bind_tools(request.tools, **request.model_settings)
        sent.append(request.model._get_request_payload([request.system_message, *request.messages], **bound.kwargs))
        return AIMessage("ok")

    rule = {"type": "text", "text": "Rule one.", "cache_control": {"type": "ephemeral"}}
    memory_first = [AnthropicPromptCachingMiddleware()] if ours == "first" else []
    model = ChatAnthropic(model="claude-x", api_key="x")
    app = make_app(model, *memory_first, record, ours="first", system=SystemMessage([rule]), learn=False)
    for text in ("One", "Two", "Three"):
        tell(app, text)
    assert sent[-1]["system"][0] == rule
    assert "Keeps bees" in sent[-1]["system"][-1]["text"]
    assert repr(sent[-1]).count("'cache_control'") in (3, 4)


async def test_light_mode_leaves_the_history_alone(make_app, memory):
    memory.archival.add("The gate code is 7351.")
    model = FakeModel([call("core_memory_save", section="human", memory="Has a shed")], default="ok")
    app = make_app(model, paging=False, context_window=4096)
    for text in ("word " * 9000, "More", "What is the gate code?"):
        output = (await app.ainvoke({"messages": [text]}, THREAD))["messages"]
    request = model.requests[-1]
    assert request.messages[1:-1] == output[:-2]
    assert len(output) == 8
    assert ("7351" in request.last.text, "Has a shed" in request.text, model.summary_requests) == (True, True, [])
    assert stored(memory, "user")[1:] == ["More", "What is the gate code?"]


def test_light_mode_drops_thinking_whose_prefix_has_changed(make_app):
    thinking = {"type": "thinking", "thinking": "Deep.", "signature": "sig"}
    steps = [AIMessage([thinking], tool_calls=call("look", shelf=1).tool_calls)]
    model = FakeModel([*steps, call("core_memory_save", section="human", memory="Saw it"), "Done"])
    tell(make_app(model, paging=False), "Look")
    assert [request.messages[2].content for request in model.requests[1:]] == [[thinking], []]


def test_it_takes_one_step_of_the_recursion_limit(make_app):
    def fits(app, limit):
        try:
            return bool(tell(app, "Hi", config={"recursion_limit": limit}))
        except GraphRecursionError:
            return False

    bare = next(limit for limit in range(1, 9) if fits(create_agent(FakeModel(default="ok"), [look]), limit))
    assert fits(make_app(FakeModel(default="ok"), saver=False), bare + 1)


def test_a_refused_run_leaves_nothing_for_the_owner_even_if_a_retry_swallows_the_error(make_app, memory):
    model = FakeModel(default="ok")
    app = make_app(model, stock.ModelRetryMiddleware(max_retries=0), agent_id=lambda runtime: runtime.context["user"])
    tell(app, "Mine", context={"user": "ada"})
    for context in ({"user": "eve"}, {"user": None}):
        with pytest.raises(errors.InputError):
            tell(app, "Intruding", context=context)
    assert (
        [m.text for m in tell(app, "Again", context={"user": "ada"})] == stored(memory) == ["Mine", "ok", "Again", "ok"]
    )
    assert "Intruding" not in model.requests[-1].text


def test_another_user_cannot_resume_a_pause(make_app):
    app = make_app(FakeModel([call("look", shelf=1)]), stock.HumanInTheLoopMiddleware({"look": True}), agent_id=None)
    tell(app, "Look", context={"agent_id": "ada"})
    with pytest.raises(errors.InputError, match="another agent"):
        app.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD, context={"agent_id": "eve"})
    assert app.get_state(THREAD).values["messages"][-1].type == "ai"


@pytest.mark.parametrize(
    ("own", "passed", "expected"), [("helper", None, "helper"), (None, None, "ada"), ("helper", "bo", "bo")]
)
async def test_a_sub_agent_has_its_own_thread_and_id(make_app, make_memory, memory, own, passed, expected):
    inner = FakeModel(default="Sub-answer")
    sub = make_app(inner, agent_id=own, saver=False, prefetch=False, require_agent_id=False)

    def research() -> str:
        """Researches."""
        sub.invoke({"messages": ["Subtask"]}, {"configurable": {"agent_id": passed}} if passed else None)
        return "finished"

    app = make_app(FakeModel([call("research"), "Done"]), agent_id=None, tools=[research])
    await app.ainvoke({"messages": ["Question"]}, {"configurable": {"thread_id": "t", "agent_id": "ada"}})
    assert "Question" not in inner.requests[0].text
    assert stored(memory) == ["Question", "Done"]
    assert make_memory(expected, embeddings=False).recall.search("Sub-answer")[0].thread != "t"


def test_its_name_is_not_that_of_deepagents_own(storage):
    middleware = MemoryMiddleware("ada", embeddings=False, **storage)
    assert middleware.name == "mempage"
    middleware.close()


def test_a_stream_of_states_has_the_reply_once(make_app):
    states = make_app(FakeModel(default="ok")).stream({"messages": ["Hi"]}, THREAD, stream_mode="values")
    assert [state["messages"][-1].text for state in states] == ["Hi", "ok"]


def test_a_reply_stays_in_recall_when_the_app_clears_its_state_and_not_when_memory_is_erased(make_app, memory):
    app = make_app(model := FakeModel(["One", "Two", "Three"]))
    cleared = [RemoveMessage(id=message.id) for message in tell(app, "First")]
    tell(app, *cleared, "Second")
    assert (stored(memory), len(model.requests[-1].messages)) == (["First", "One", "Second", "Two"], 2)
    memory.erase()
    tell(app, "Third")
    assert (stored(memory), len(model.requests[-1].messages)) == (["Third", "Three"], 2)


@either_order
def test_tool_search_finds_its_own_notes_on_earlier_steps(make_app, ours):
    steps = [call("tool_search", query="shelf"), call("call_tool", name="look", arguments={"shelf": 1})]
    model = FakeModel(steps, default="ok")
    app = make_app(model, stock.ToolSearchMiddleware(searchable_tools=["look"], loading="dispatch"), ours=ours)
    tell(app, "Look")
    tell(app, "Thanks")
    calls = [c["name"] for message in model.requests[-1].messages for c in getattr(message, "tool_calls", ())]
    assert (calls, "QX-177" in model.requests[-1].text) == (["tool_search", "call_tool"], True)


def test_too_many_tools_for_the_window_is_an_error_that_names_the_order(make_app):
    tools = [{"name": f"tool_{number}", "description": "Does things. " * 100, "parameters": {}} for number in range(20)]
    with pytest.raises(errors.ConfigError, match="list it before"):
        tell(make_app(FakeModel(), tools=tools, context_window=4096), "Hi")


def test_a_state_whose_input_has_no_ids_as_in_deepagents(storage, memory):
    def merge(state, writes):
        return [*state, *(message for write in writes for message in convert_to_messages(write))]

    class State(stock.AgentState):
        messages: Annotated[list, DeltaChannel(merge)]

    model, ours = FakeModel(default="ok"), MemoryMiddleware("ada", embeddings=False, **storage)
    app = create_agent(model, middleware=[ours], state_schema=State, checkpointer=InMemorySaver())
    for _ in range(3):
        tell(app, "yes")
    assert app.get_state(THREAD).values["messages"][0].id is None
    assert [message.type for message in model.requests[-1].messages[1:]] == ["human", "ai"] * 2 + ["human"]
    assert stored(memory) == ["yes", "ok"] * 3


def test_an_old_message_that_is_delivered_again_undoes_nothing(make_app, memory):
    app = make_app(FakeModel(default="ok"), saver=False)
    for text in ("One", "Two", "One"):
        tell(app, HumanMessage(text, id=text))
    assert stored(memory, "user") == ["One", "Two"]


def test_a_step_is_in_recall_although_its_tool_raises(make_app, memory):
    def crash() -> str:
        """Fails."""
        raise OSError("down")

    step = AIMessage("One moment", tool_calls=call("crash").tool_calls)
    with pytest.raises(OSError, match="down"):
        tell(make_app(FakeModel([step]), tools=[crash], saver=False), "Go")
    assert stored(memory) == ["Go", "One moment"]
