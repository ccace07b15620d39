"""Seeded properties: whatever the history holds, every request fits, is valid and is accounted for."""

import random

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage

from longtalk.app.chain import create_chain
from longtalk.util.backends.file import log as file
from longtalk.util.history import create_history, open_history
from longtalk.util.memory import Memory
from tests.support.messages import small_talk
from tests.support.models import ScriptedModel, prompt_text
from tests.support.wire import faults_of, reused_share

UNITS = ["word ", "汉字", "line\n", "😀", "\ud800", "\0", " ", "<|endoftext|>"]
text = st.builds(str.__mul__, st.sampled_from(UNITS), st.sampled_from([0, 1, 3, 40, 400, 20_000]))
call_id = st.sampled_from(["a", "b", "", "functions.read:0", "x" * 46])
message_id = st.sampled_from([None, None, "same"])
arguments = st.dictionaries(st.sampled_from(["path", "\ud800"]), text, max_size=2)
calls = st.lists(st.fixed_dictionaries({"id": call_id, "name": st.just("f"), "args": arguments}), max_size=3)
broken = st.fixed_dictionaries({"id": call_id | st.none(), "name": st.none(), "args": st.just('{"a": "x')})
blocks = st.lists(st.builds(lambda each: {"type": "text", "text": each}, text), max_size=2)
image = st.just([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}])
name = st.sampled_from([None, None, "Ann", "小 明"])
message = st.one_of(
    st.builds(HumanMessage, text | blocks | image, id=message_id, name=name),
    st.builds(AIMessage, text | blocks, id=message_id, name=name),
    st.builds(
        AIMessage,
        text,
        tool_calls=calls,
        invalid_tool_calls=st.lists(broken, max_size=1),
        additional_kwargs=st.fixed_dictionaries({"reasoning_content": text}),
    ),
    st.builds(ToolMessage, text | blocks | image, tool_call_id=call_id, id=message_id),
    st.builds(ToolMessage, text, tool_call_id=call_id),
    st.builds(SystemMessage, text),
    st.builds(ChatMessage, text, role=st.sampled_from(["user", "assistant", "critic"])),
)
step = st.builds(AIMessage, text, tool_calls=calls.filter(bool))


def characters(messages):
    """A caller's counter, with a fixed cost that makes it non-additive."""
    return 7 + sum(
        3 + len(str(each.content)) // 3 + len(str(getattr(each, "tool_calls", ""))) // 3
        + len(each.additional_kwargs.get("reasoning_content", "")) // 3
        for each in messages
    )  # fmt: skip


@settings(max_examples=120, phases=[Phase.generate])
@given(
    past=st.lists(message, max_size=14),
    padding=text,
    steps=st.lists(step, max_size=3),
    output=text,
    budget=st.sampled_from([300, 700, 2000, 9000]),
    max_messages=st.sampled_from([None, None, 1, 2, 5, 9]),
    strategy=st.sampled_from(["trim", "summarize", "retrieve", "auto"]),
    counter=st.sampled_from([None, characters]),
)
def test_every_request_is_valid_within_budget_and_holds_its_question(
    past, padding, steps, output, budget, max_messages, strategy, counter
):
    def f(path: str = "") -> str:
        """A tool."""
        return output

    model, summariser = ScriptedModel(*steps), ScriptedModel(default="They talked of words.")
    history = create_history(past)
    chain = create_chain(
        model, history, "Be brief.", [f], strategy, budget, max_messages, counter, summariser
    )
    for question in (f"Which word? {padding}", "Which word? Again."):
        asked = len(model.requests)
        chain.invoke(question)
        assert all("Which word?" in prompt_text(request) for request in model.requests[asked:])
        window = chain.memory().preview()
        assert window.shown + window.summarised + window.left_out == len(history.messages)
        assert window.tokens <= budget
        assert sum(window.parts.values()) == budget

    for request in model.requests + summariser.requests:
        assert faults_of(request) == []
        assert not counter or counter(request) <= budget
    assert history.messages[: len(past)] == past


@pytest.mark.parametrize("seed", range(6))
def test_messages_stay_accounted_for_through_undo_compaction_and_new_budgets(seed):
    chance, history = random.Random(seed), create_history(small_talk(3))
    summariser = ScriptedModel(default=lambda _: chance.choice(["Weather, all along."] * 3 + [""]))
    budget = 900
    for number in range(70):
        budget = chance.choice([budget] * 12 + [600, 900, 3000])
        chain = create_chain(ScriptedModel(), history, None, (), "summarize", budget, None, None, summariser)
        action = chance.random()
        if action < 0.2:
            history.undo()
        elif action < 0.25:
            history.add_messages(small_talk(chance.choice([5, 150])))
        else:
            chain.invoke(f"turn {number} " + "mild " * chance.randrange(150))
        window = chain.memory().preview()
        assert min(window.shown, window.summarised, window.left_out) >= 0
        assert window.shown + window.summarised + window.left_out == len(history.messages)


@pytest.mark.parametrize("seed", range(3))
def test_the_prompts_beginning_stays_put_also_across_restarts(seed):
    chance, model = random.Random(seed), ScriptedModel(default="mild " * 45)
    for number in range(150):
        question = f"{number} " + "calm " * chance.randrange(20, 70)
        create_chain(model, open_history("file", "s"), budget=4000).invoke(question)
    assert reused_share([prompt_text(request) for request in model.requests]) > 0.85


@pytest.mark.parametrize("strategy", ["trim", "summarize"])
def test_a_turn_reads_no_more_of_a_long_log_than_of_a_shorter_one(monkeypatch, strategy):
    reads = []
    decode = file.decode
    monkeypatch.setattr(file, "decode", lambda *line: reads.append(1) or decode(*line))

    def records_read(turns):
        create_history(small_talk(turns), "file", f"s{turns}")
        reads.clear()
        chain = create_chain(
            ScriptedModel(), open_history("file", f"s{turns}"), strategy=strategy, budget=1000
        )
        chain.invoke("Hi")
        return len(reads)

    assert records_read(64 * 60) <= records_read(64 * 6) * 1.2  # bisection takes a few more


def test_deriving_a_window_never_changes_what_was_said():
    messages = small_talk(40)
    history = create_history(messages)
    assert Memory(history, budget=300).window().left_out > 70
    assert history.messages == messages
