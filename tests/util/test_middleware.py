import asyncio
from uuid import uuid4

import openai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from longtalk.util.errors import UsageError
from longtalk.util.history import create_history, trim_history
from longtalk.util.memory import Memory
from longtalk.util.middleware import MemoryMiddleware
from tests.support.messages import call, small_talk, texts
from tests.support.models import ScriptedModel, prompt_text
from tests.support.server import Failure, MockServer, request_tokens

THREAD = {"configurable": {"thread_id": "t"}}


@tool
def lookup() -> str:
    """Look it up."""
    return "found"


@tool(return_direct=True)
def finish() -> str:
    """End the run."""
    return "the end"


def asking(question):
    return {"messages": [{"role": "user", "content": question}]}


async def drain(events):
    return [event async for event in events]


WAYS = {
    "invoke": lambda agent, state: agent.invoke(state, THREAD),
    "ainvoke": lambda agent, state: asyncio.run(agent.ainvoke(state, THREAD)),
    "stream": lambda agent, state: list(agent.stream(state, THREAD, stream_mode="messages")),
    "astream": lambda agent, state: asyncio.run(drain(agent.astream(state, THREAD, stream_mode="messages"))),
}


@pytest.mark.parametrize("checkpointer", [None, InMemorySaver])
@pytest.mark.parametrize("way", WAYS)
def test_every_message_is_stored_once_and_the_model_remembers(opener, way, checkpointer):
    model = ScriptedModel(call(), "OK.", "OK.", call("finish", "d"))
    agent = create_agent(
        model,
        [lookup, finish],
        system_prompt="Be brief.",
        middleware=[MemoryMiddleware(opener)],
        checkpointer=checkpointer and checkpointer(),
    )
    for question in ("same", "same", "bye"):
        WAYS[way](agent, asking(question))
    said = ["same", "", "found", "OK.", "same", "OK.", "bye", "", "the end"]
    assert texts(opener("t").messages) == said
    assert texts(model.requests[-1]) == ["Be brief.", *said[:-2]]


def test_a_caller_that_sends_the_whole_transcript_each_time_stores_nothing_twice():
    history, transcript = create_history(), []
    agent = create_agent(ScriptedModel(), middleware=[MemoryMiddleware(history)])
    for question in ("one", "two", "three"):
        transcript.append(("user", question))
        transcript.append(("assistant", agent.invoke({"messages": transcript})["messages"][-1].text))
    assert texts(history.messages) == [text for _, text in transcript]


def test_a_failed_run_keeps_its_question_once_and_an_undo_holds_against_the_checkpointer():
    history, model = create_history(), ScriptedModel(RuntimeError("down"))
    agent = create_agent(model, middleware=[MemoryMiddleware(history)], checkpointer=InMemorySaver())
    with pytest.raises(RuntimeError):
        agent.invoke(asking("one"), THREAD)
    agent.invoke(None, THREAD)
    agent.invoke(asking("regret"), THREAD)
    history.undo()
    agent.invoke(asking("two"), THREAD)
    assert texts(history.messages) == ["one", "OK.", "two", "OK."]
    assert "regret" not in prompt_text(model.requests[-1])


@pytest.mark.parametrize("way", ["stream", "astream"])
def test_budget_summary_and_recall_apply_and_the_summary_is_not_streamed(way):
    history = create_history([("human", "My locker is 417"), ("ai", "Noted."), *small_talk(15)])
    model, summariser = ScriptedModel(), ScriptedModel(default="They spoke of weather.")
    middleware = MemoryMiddleware(history, budget=1000, strategy="auto", summary_model=summariser)
    events = WAYS[way](create_agent(model, middleware=[middleware]), asking("Which locker?"))
    request = model.requests[0]
    assert len(request) < 16
    assert "They spoke of weather." in request[0].text
    assert "417" in request[-1].text
    assert "".join(chunk.text for chunk, _ in events) == "OK."


def agent_at(server, history):
    """On LangChain's own client, under a name that no other test has taught a limit."""
    model = ChatOpenAI(model=uuid4().hex, base_url=server.url, api_key="key", max_retries=0)
    return create_agent(model, middleware=[MemoryMiddleware(history)])


@pytest.mark.parametrize("way", ["invoke", "stream", "astream"])
def test_an_overflow_teaches_the_limit_and_the_run_goes_on(way):
    history = create_history(small_talk(40))
    with MockServer(window=1000) as server:
        WAYS[way](agent_at(server, history), asking("Still there?"))
    assert len(server.rejections) == 1
    assert len(server.requests) == 2
    assert texts(history.messages[80:]) == ["Still there?", "OK."]


def test_a_budget_found_by_trial_holds_for_the_next_run():
    def answer(request):
        return Failure(400, "Prompt too long") if request_tokens(request) > 1500 else "OK."

    with MockServer(default=answer) as server:
        agent = agent_at(server, create_history(small_talk(40)))
        agent.invoke(asking("One"))
        tries = len(server.requests)
        agent.invoke(asking("Two"))
    assert 1 < tries == len(server.requests) - 1


@pytest.mark.parametrize(
    ("failure", "most_requests"),
    [(Failure(400, "Prompt too long"), 7), (Failure(429, "Prompt too long for your rate limit"), 1)],
)
def test_what_shrinking_cannot_mend_is_raised_as_it_came(failure, most_requests):
    history = create_history(small_talk(40))
    with MockServer(default=failure) as server, pytest.raises(openai.APIStatusError, match="too long"):
        agent_at(server, history).invoke(asking("Hello?"))
    assert len(server.requests) <= most_requests
    assert texts(history.messages[80:]) == ["Hello?"]


def test_the_history_tools_read_only_their_own_thread(opener):
    opener("t").add_messages([("human", "my locker is 417"), ("ai", "Noted.")])
    opener("other").add_user_message("my locker is 999")
    model = ScriptedModel(call("search_history", query="locker"))
    create_agent(model, middleware=[MemoryMiddleware(opener, history_tools=True)]).invoke(
        asking("Hi"), THREAD
    )
    assert "417" in model.requests[1][-1].text
    assert "999" not in prompt_text(model.requests[1])


def test_a_missing_thread_id_and_a_wrong_option_are_named():
    with pytest.raises(UsageError, match="thread_id"):
        create_agent(ScriptedModel(), middleware=[MemoryMiddleware(lambda _: [])]).invoke(asking("Hi"))
    with pytest.raises(UsageError, match="magic"):
        MemoryMiddleware([], strategy="magic")


def test_a_resent_transcript_may_be_tidied_regenerated_or_retried():
    history, model = create_history(), ScriptedModel("A1\n", "A2", "A2 again", RuntimeError("down"), "A3")
    agent = create_agent(model, middleware=[MemoryMiddleware(history, follow_state=False)])
    first = [("system", "Be brief."), ("user", "a")]
    second = [*first, ("assistant", "A1"), ("user", "b")]
    third = [*second, ("assistant", "A2 again"), ("user", "c")]
    for transcript in (first, second, second):
        agent.invoke({"messages": transcript})
    with pytest.raises(RuntimeError):
        agent.invoke({"messages": third})
    agent.invoke({"messages": third})
    assert texts(history.messages) == ["a", "A1\n", "b", "A2", "b", "A2 again", "c", "A3"]
    assert model.requests[-1][0].text == "Be brief."


def test_a_caller_may_give_its_transcript_ids_of_its_own():
    history = create_history()
    agent = create_agent(
        ScriptedModel("<think>So.</think>A", "B", "B again"),
        middleware=[MemoryMiddleware(history, follow_state=False)],
    )
    transcript = [HumanMessage("a", id="1"), AIMessage("A", id="2"), HumanMessage("b", id="3")]
    for sent in (transcript[:1], transcript, transcript):
        agent.invoke({"messages": sent})
    assert texts(history.messages) == ["a", "<think>So.</think>A", "b", "B", "b", "B again"]


def test_a_first_question_that_failed_and_is_sent_again_is_stored_once():
    history = create_history()
    agent = create_agent(ScriptedModel(RuntimeError("down"), "A"), middleware=[MemoryMiddleware(history)])
    with pytest.raises(RuntimeError):
        agent.invoke({"messages": [("user", "a")]})
    agent.invoke({"messages": [("user", "a")]})
    assert texts(history.messages) == ["a", "A"]


def test_the_words_of_a_failed_question_with_another_image_are_a_new_question():
    history = create_history()
    agent = create_agent(ScriptedModel(RuntimeError("down"), "A"), middleware=[MemoryMiddleware(history)])
    first, second = (["What is it?", {"type": "image", "url": f"http://a.invalid/{n}"}] for n in "12")
    with pytest.raises(RuntimeError):
        agent.invoke({"messages": [HumanMessage(first)]})
    agent.invoke({"messages": [HumanMessage(second)]})
    assert [message.content for message in history.messages] == [first, second, "A"]


def test_a_transcript_that_opens_with_a_greeting_is_known_beside_a_checkpointer():
    history, opening = create_history(), [("assistant", "Hello"), ("user", "a")]
    agent = create_agent(
        ScriptedModel("A", "Hello"), middleware=[MemoryMiddleware(history)], checkpointer=InMemorySaver()
    )
    for transcript in (opening, [*opening, ("assistant", "A"), ("user", "b")]):
        agent.invoke({"messages": transcript}, {"configurable": {"thread_id": "t"}})
    assert texts(history.messages) == ["Hello", "a", "A", "b", "Hello"]


def test_a_resent_transcript_with_an_edited_question_loses_nothing():
    history = create_history()
    agent = create_agent(ScriptedModel(), middleware=[MemoryMiddleware(history, follow_state=False)])
    opening = [("user", "hi"), ("assistant", "hello")]
    agent.invoke({"messages": [*opening, ("user", "pay 10")]})
    agent.invoke({"messages": [*opening, ("user", "pay 99"), ("assistant", "OK."), ("user", "how much?")]})
    assert texts(history.messages)[2:] == ["pay 10", "OK.", "pay 99", "OK.", "how much?", "OK."]


def test_a_transcript_resent_without_its_tool_steps_is_known_at_any_length():
    history, transcript = create_history(), []
    steps = [step for turn in range(12) for step in (*(call(id=f"c{turn}-{n}") for n in range(3)), "OK.")]
    agent = create_agent(ScriptedModel(*steps), [lookup], middleware=[MemoryMiddleware(history)])
    for turn in range(12):
        agent.invoke({"messages": [*transcript, ("user", f"q{turn}")]})
        transcript += [("user", f"q{turn}"), ("assistant", "OK.")]
    assert len(history.messages) == 12 * 8


def test_a_resent_transcript_brings_back_neither_the_trimmed_nor_the_undone_but_may_ask_again():
    transcript = [("user", "a"), ("assistant", "A"), ("user", "b"), ("assistant", "B"), ("user", "c")]
    history = create_history(transcript)
    history.undo()
    trim_history(history, 2)
    create_agent(ScriptedModel(), middleware=[MemoryMiddleware(history)]).invoke({"messages": transcript})
    assert texts(history.messages) == ["b", "B", "c", "OK."]


@pytest.mark.parametrize("order", [1, -1])
def test_a_reply_is_stored_as_a_guard_left_it(order):
    history = create_history()
    middleware = [MemoryMiddleware(history), PIIMiddleware("email", apply_to_output=True)][::order]
    create_agent(ScriptedModel("Ask ann@example.com"), middleware=middleware).invoke(asking("Whom?"))
    assert texts(history.messages) == ["Whom?", "Ask [REDACTED_EMAIL]"]


def test_with_a_checkpointer_a_reply_whose_run_was_broken_off_is_stored_by_the_next():
    history = create_history([("human", "zero"), ("ai", "OK.")])
    agent = create_agent(
        ScriptedModel(), middleware=[MemoryMiddleware(history)], checkpointer=InMemorySaver()
    )
    agent.invoke(asking("one"), THREAD, interrupt_after=["model"])
    agent.invoke(asking("two"), THREAD)
    assert texts(history.messages) == ["zero", "OK.", "one", "OK.", "two", "OK."]


def test_reported_usage_corrects_the_count():
    usage = {"input_tokens": 300, "output_tokens": 1, "total_tokens": 301}
    history, model = create_history(small_talk(1)), ScriptedModel(AIMessage("OK.", usage_metadata=usage))
    create_agent(model, middleware=[MemoryMiddleware(history)]).invoke(asking("Hi"))
    assert Memory(history).preview().tokens > 1.5 * Memory(history.messages).preview().tokens


def test_the_schema_of_a_structured_answer_counts_against_the_budget():
    fields = {f"field{n}": {"type": "string", "description": "one part of the answer"} for n in range(40)}
    schema = ToolStrategy({"title": "Answer", "type": "object", "properties": fields})
    model = ScriptedModel("OK.", call("Answer"))
    for response_format in (None, schema):
        middleware = MemoryMiddleware(create_history(small_talk(40)), budget=2000)
        create_agent(model, response_format=response_format, middleware=[middleware]).invoke(asking("Hi"))
    assert len(model.requests[1]) < len(model.requests[0]) * 0.7


def test_a_checkpointer_does_not_bring_back_what_was_erased():
    history, model = create_history(), ScriptedModel()
    agent = create_agent(model, middleware=[MemoryMiddleware(history)], checkpointer=InMemorySaver())
    agent.invoke(asking("my PIN is 4711"), THREAD)
    history.clear()
    assert set(agent.invoke(asking("hello"), THREAD)) == {"messages"}
    assert texts(history.messages) == ["hello", "OK."]


def test_a_refusal_in_an_empty_reply_fails_only_its_own_question():
    def answer(request):
        filtered = AIMessage("", response_metadata={"finish_reason": "content_filter"})
        return filtered if "forbidden" in prompt_text(request) else "OK."

    agent = create_agent(ScriptedModel(default=answer), middleware=[MemoryMiddleware(create_history())])
    answers = [agent.invoke(asking(each))["messages"][-1].text for each in ("one", "forbidden", "two")]
    assert answers == ["OK.", "", "OK."]
