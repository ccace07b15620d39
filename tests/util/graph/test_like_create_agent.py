"""Each scenario runs on a stock agent and on one with our middleware. The model must get the same."""

import asyncio
from itertools import count

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    HumanInTheLoopMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    after_agent,
    after_model,
    before_agent,
    before_model,
    dynamic_prompt,
    wrap_model_call,
)
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command

import longtalk
from tests.support.doors import THREAD
from tests.support.messages import call, small_talk, texts
from tests.support.models import ScriptedModel, prompt_text


@tool
def lookup() -> str:
    """Look it up."""
    return "found, at length. " * 20


def numbering_model():
    """Numbers its answers, looks things up when told to, and fails once when told to."""
    numbers, failed = count(1), set()

    def reply(request):
        last = request[-1].text
        if "fail" in last and last not in failed:
            failed.add(last)
            raise RuntimeError("down")
        return call(call_id=f"c{next(numbers)}") if last.endswith("look") else f"answer {next(numbers)}"

    return ScriptedModel(default=reply)


def ask(agent, *questions, config=THREAD):
    for question in questions:
        messages = agent.invoke({"messages": [question]}, config)["messages"]
    return messages


def before_answering(agent, question):
    """The config of the first checkpoint whose state ends on this question."""
    states = reversed(list(agent.get_state_history(THREAD)))
    return next(each.config for each in states if texts(each.values["messages"][-1:]) == [question])


def regenerate(agent):
    ask(agent, "one", "two look", "three")
    agent.invoke(None, before_answering(agent, "two look"))
    ask(agent, "four")


def regenerate_the_first(agent):
    ask(agent, "one", "two")
    agent.invoke(None, before_answering(agent, "one"))
    ask(agent, "three")


def edit_a_question(agent):
    messages = ask(agent, "one", "two", "three")
    for index in (2, 0):
        edited = HumanMessage("edited", id=messages[index].id)
        agent.invoke(
            None, agent.update_state(before_answering(agent, messages[index].text), {"messages": [edited]})
        )
    ask(agent, "four")


def go_back_to_a_branch(agent):
    ask(agent, "one", "two", "three")
    first = agent.get_state(THREAD).config
    agent.invoke(None, before_answering(agent, "two"))
    ask(agent, "other")
    second = agent.get_state(THREAD).config
    for config in (first, second, first):
        ask(agent, "back", config=config)
    ask(agent, "on")


def remove_some(agent):
    messages = ask(agent, "one", "two look", "three", "four")
    for gone in (messages[6:8], messages[:2]):
        agent.update_state(THREAD, {"messages": [RemoveMessage(each.id) for each in gone]})
        ask(agent, "more")


def remove_all(agent):
    ask(agent, "one", "two")
    agent.update_state(THREAD, {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES)]})
    ask(agent, "three", "four")


def edit_an_old_answer(agent):
    messages = ask(agent, "one", "two look", "three")
    agent.update_state(THREAD, {"messages": [AIMessage("corrected", id=messages[1].id)]})
    ask(agent, "four", "five")


def fail_and_go_on(agent):
    for question in ("fail 1", "fail 2"):
        try:
            ask(agent, question)
        except RuntimeError:
            agent.invoke(None, THREAD)
    ask(agent, "three")


def plain_talk(agent):
    ask(agent, "I am ann@example.com", "secret look", "forbidden", "three look", "four", "five")


@before_model
def keep_last_three(state, runtime):
    questions = [index for index, each in enumerate(state["messages"]) if each.type == "human"]
    return {"messages": [RemoveMessage(each.id) for each in state["messages"][: questions[-2:][0]]]}


@before_agent(can_jump_to=["end"])
def guard_input(state, runtime):
    if "forbidden" in state["messages"][-1].text:
        return {"messages": [AIMessage("I won't.")], "jump_to": "end"}
    return None


@after_agent
def guard_output(state, runtime):
    return {"messages": [AIMessage("checked", id=state["messages"][-1].id)]}


@after_model(can_jump_to=["model"])
def ask_again(state, runtime):
    if state["messages"][-1].text == "answer 1":
        return {"messages": [RemoveMessage(state["messages"][-1].id)], "jump_to": "model"}
    return None


@wrap_model_call
def redact(request, handler):
    hidden = [
        each.model_copy(update={"content": each.text.replace("secret", "***")}) for each in request.messages
    ]
    return handler(request.override(messages=hidden))


@wrap_model_call
def rebuild_without_ids(request, handler):
    made = [HumanMessage(f"<{each.text}") if each.type == "human" else each for each in request.messages]
    return handler(request.override(messages=made))


@wrap_model_call
def add_an_example(request, handler):
    return handler(
        request.override(messages=[HumanMessage("Example"), AIMessage("Like so"), *request.messages])
    )


@dynamic_prompt
def counting_prompt(request):
    return f"There are {len(request.state['messages'])} messages."


OTHERS = {
    "none": lambda: [],
    "pii": lambda: [PIIMiddleware("email")],
    "trimming": lambda: [keep_last_three],
    "input guard": lambda: [guard_input],
    "output guard": lambda: [guard_output],
    "second try": lambda: [ask_again],
    "redaction": lambda: [redact],
    "new messages": lambda: [rebuild_without_ids],
    "added messages": lambda: [add_an_example],
    "dynamic prompt": lambda: [counting_prompt],
    "context editing": lambda: [ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=50, keep=1)])],
    "summarization": lambda: [
        SummarizationMiddleware(
            ScriptedModel(default="Earlier."), trigger=("messages", 6), keep=("messages", 2)
        )
    ],
}


def requests_of(scenario, others, order=None, checkpointer=InMemorySaver):
    model, history = numbering_model(), longtalk.create_history()
    middleware = others() if order is None else [longtalk.MemoryMiddleware(history), *others()][::order]
    saver = checkpointer and checkpointer()
    scenario(
        create_agent(model, [lookup], system_prompt="Be brief.", middleware=middleware, checkpointer=saver)
    )
    return [merged(request) for request in model.requests]


def merged(request):
    """Two questions in a row go as one message, which is one of our repairs."""
    said = []
    for message in request:
        if said and said[-1][0] == message.type == "human":
            said[-1] = ("human", f"{said[-1][1]}\n\n{message.text}", [])
        else:
            said.append((message.type, message.text, getattr(message, "tool_calls", [])))
    return said


@pytest.mark.parametrize(
    "scenario",
    [
        *(regenerate, regenerate_the_first, edit_a_question, go_back_to_a_branch),
        *(remove_some, remove_all, edit_an_old_answer, fail_and_go_on),
    ],
)
def test_a_change_of_the_state_is_followed(scenario):
    assert requests_of(scenario, list, 1) == requests_of(scenario, list)


@pytest.mark.parametrize("order", [1, -1], ids=["ours first", "ours last"])
@pytest.mark.parametrize("other", OTHERS)
def test_other_middleware_works_in_any_order(other, order):
    assert requests_of(plain_talk, OTHERS[other], order) == requests_of(plain_talk, OTHERS[other])


@pytest.mark.parametrize("order", [1, -1])
def test_retries_and_approvals_work_in_any_order(order):
    def approve(agent):
        ask(agent, "fail once", "two look")
        agent.invoke(Command(resume={"decisions": [{"type": "reject", "message": "No."}]}), THREAD)
        ask(agent, "three")

    def others():
        return [ModelRetryMiddleware(initial_delay=0), HumanInTheLoopMiddleware({"lookup": True})]

    assert requests_of(approve, others, order) == requests_of(approve, others)


def test_a_transcript_that_the_caller_keeps_and_changes_is_followed():
    def chat(agent):
        def send(transcript):
            return [*transcript, ("ai", agent.invoke({"messages": transcript})["messages"][-1].text)]

        start = send([*send([("human", "one")]), ("human", "two look")])
        first = send([*start, ("human", "three")])
        send(first[:-1])
        second = send([*start, ("human", "edited")])
        send([*first, ("human", "back")])
        send([*second[:2], *second[4:], ("human", "without the second")])
        send([("human", "edited first"), *second[1:2], ("human", "two")])

    assert requests_of(chat, list, 1, None) == requests_of(chat, list, None, None)


def test_a_nested_agent_neither_sees_nor_writes_the_outer_session():
    store, inner_model = longtalk.open_store(), ScriptedModel(default="inner answer")
    inner = create_agent(inner_model, middleware=[longtalk.MemoryMiddleware(store)])

    @tool("lookup")
    def delegate() -> str:
        """Ask a colleague."""
        return inner.invoke({"messages": ["inner task"]})["messages"][-1].text

    outer = create_agent(numbering_model(), [delegate], middleware=[longtalk.MemoryMiddleware(store)])
    ask(outer, "one look")
    asyncio.run(outer.ainvoke({"messages": ["two look"]}, THREAD))
    assert [texts(request[1:]) for request in inner_model.requests] == [["inner task"]] * 2
    assert "inner task" not in texts(store.history("t").messages)
    assert len(store.history("t").messages) == 8


def test_a_restart_and_a_caller_who_sends_only_the_new_message_hide_nothing():
    history, model, again = longtalk.create_history(), numbering_model(), HumanMessage("again", id="1")
    for saver in (InMemorySaver(), InMemorySaver(), None):
        agent = create_agent(model, middleware=[longtalk.MemoryMiddleware(history)], checkpointer=saver)
        ask(agent, "same", "same")
        history.add_messages([("human", "elsewhere"), ("ai", "Noted.")])
        ask(agent, "same")
    ask(agent, again, again)
    assert len(history.messages) == len(model.requests[-1]) == 28


def test_without_follow_state_a_pruned_state_loses_nothing():
    history, model = longtalk.create_history(), numbering_model()
    memory = longtalk.MemoryMiddleware(history, follow_state=False)
    ask(create_agent(model, middleware=[memory, keep_last_three], checkpointer=InMemorySaver()), *"abcde")
    assert texts(model.requests[-1][1::2]) == list("abcde")


@pytest.mark.parametrize("order", [1, -1])
def test_a_redaction_covers_the_summariser_recall_and_turns_that_the_state_has_forgotten(order):
    model = ScriptedModel(default="They spoke of the weather, and of a locker.")
    memory = longtalk.MemoryMiddleware(longtalk.create_history(), strategy="auto", budget=700)
    agent = create_agent(model, middleware=[memory, redact][::order])
    ask(agent, "My locker code is secret", *texts(small_talk(12)[::2]), "Which locker code?")
    prompts = list(map(prompt_text, model.requests))
    assert any("running summary" in each and "locker code is ***" in each for each in prompts)
    assert "locker code is ***" in prompts[-1]
    assert not any("secret" in each for each in prompts)


@pytest.mark.parametrize("order", [1, -1])
def test_a_dynamic_prompt_keeps_the_pins_and_the_summary_and_counts_against_the_budget(order):
    @dynamic_prompt
    def long_prompt(request):
        return "Be kind. " * 100

    def words(messages):
        return sum(len(each.text.split()) for each in messages)

    history, model = longtalk.create_history(small_talk(40)), ScriptedModel(default="A summary.")
    longtalk.Memory(history).remember("No peanuts.")
    memory = longtalk.MemoryMiddleware(history, strategy="summarize", budget=700, token_counter=words)
    ask(
        create_agent(model, middleware=[memory, long_prompt][::order]),
        *texts(small_talk(8)[::2]),
    )
    answered = [request for request in model.requests if "running summary" not in request[0].text]
    assert all(part in answered[-1][0].text for part in ("Be kind.", "No peanuts.", "A summary."))
    assert max(map(words, answered)) <= 700


@pytest.mark.parametrize("way", ["erase", "erase_text"])
@pytest.mark.parametrize("resent_by", ["checkpointer", "caller", "caller with ids"])
@pytest.mark.parametrize("follow_state", [True, False])
def test_what_a_graph_sends_again_after_its_erasure_is_neither_stored_nor_sent(way, resent_by, follow_state):
    store, model = longtalk.open_store(), numbering_model()
    saver = InMemorySaver() if resent_by == "checkpointer" else None
    memory = longtalk.MemoryMiddleware(store, follow_state=follow_state)
    agent, messages = create_agent(model, middleware=[memory], checkpointer=saver), []

    def send(question):
        earlier = {"caller": [(each.type, each.text) for each in messages], "caller with ids": messages}
        messages[:] = agent.invoke({"messages": [*earlier.get(resent_by, []), question]}, THREAD)["messages"]

    for question in ("one", "My PIN is 4711, you know", "three"):
        send(question)
    history = store.history("t")
    history.erase(history.page().items[2].id) if way == "erase" else store.erase_text("4711")
    send("four")
    messages[1] = AIMessage("corrected", id=messages[1].id)
    if saver:
        agent.update_state(THREAD, {"messages": [messages[1]]})
    send("five")
    assert not any("4711" in prompt_text(request) for request in model.requests[3:])
    assert store.erase_text("4711") == 0
    assert "three" in prompt_text(model.requests[-1])


def test_a_checkpoint_of_release_1_goes_on_and_brings_back_nothing_that_was_erased():
    history, model = longtalk.create_history(), numbering_model()
    agent = create_agent(model, middleware=[longtalk.MemoryMiddleware(history)], checkpointer=InMemorySaver())
    old = [
        HumanMessage("erased", id="1"),
        AIMessage("OK.", id="2"),
        HumanMessage("kept", id="3"),
        AIMessage("OK.", id="4"),
    ]
    history.add_messages(old[2:])
    agent.update_state(THREAD, {"messages": old, "longtalk_recorded": "4"}, "MemoryMiddleware.after_agent")
    ask(agent, "new")
    assert texts(history.messages) == ["kept", "OK.", "new", "answer 1"]
