"""Memory in a loop of one's own, and its recall and pins."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from longtalk.app.chain import create_chain
from longtalk.util.errors import BudgetError, SessionBusyError, UsageError
from longtalk.util.history import create_history, trim_history
from longtalk.util.memory import Memory
from tests.support.messages import call, small_talk, texts
from tests.support.models import ScriptedModel, prompt_text

FACT = [{"type": "human", "content": "My locker is 417", "time": "2026-03-04T10:00:00"}, ("ai", "Noted.")]


def test_a_loop_of_ones_own_works_sync_and_async(opener):
    model, memory = ScriptedModel("a1", "a2"), Memory(opener("s"))
    with memory.turn():
        memory.add(HumanMessage("q1"))
        memory.add(model.invoke(memory.window().messages))

    async def turn():
        async with memory.turn():
            await memory.aadd(HumanMessage("q2"))
            await memory.aadd(await model.ainvoke((await memory.awindow()).messages))

    asyncio.run(turn())
    assert texts(model.requests[1][1:]) == ["q1", "a1", "q2"]


def test_no_budget_means_the_default_as_it_does_for_the_chain():
    assert Memory([], budget=None).preview("Hello").budget == 16_000


def test_stats_add_up_what_was_reported_and_keep_it_through_an_undo(opener):
    usage = {
        "input_tokens": 50,
        "output_tokens": 5,
        "total_tokens": 55,
        "input_token_details": {"cache_read": 8},
    }
    opener("s").add_messages([HumanMessage("q"), AIMessage("a", usage_metadata=usage)] * 100)
    opener("s").undo()
    stats = Memory(opener("s")).stats()
    assert stats.messages == {"human": 99, "ai": 99}
    assert (stats.input_tokens, stats.output_tokens, stats.cached_tokens) == (5000, 500, 800)


@pytest.mark.parametrize("strategy", ["retrieve", "auto"])
def test_an_old_fact_comes_back_with_the_question_and_is_not_stored_again(opener, strategy):
    opener("s").add_messages([*FACT, *small_talk(60)])
    model = ScriptedModel()
    chain = create_chain(model, opener("s"), strategy=strategy, budget=1000, summary_model=ScriptedModel())
    assert chain.memory().preview("Which locker is mine?").recalled[0] == 1
    chain.invoke("Which locker is mine?")
    last = model.requests[0][-1].text
    assert "My locker is 417" in last
    assert "2026-03-04" in last
    assert last.endswith("Which locker is mine?")
    assert opener("s").messages[-2].text == "Which locker is mine?"


def test_trim_recalls_nothing_and_nothing_is_added_for_an_unrelated_question():
    history = create_history([*FACT, *small_talk(60)])
    assert "417" not in prompt_text(Memory(history, budget=1000).preview("Which locker is mine?").messages)
    assert Memory(history, budget=1000, strategy="retrieve").preview("Zebras?").history[-1].text == "Zebras?"


def test_while_all_fits_no_index_is_made(home):
    history, model = create_history([*FACT, *small_talk(5)], "file"), ScriptedModel()
    create_chain(model, history, strategy="auto", budget=1000).invoke("Which locker is mine?")
    assert model.requests[0][1:] == history.messages[:-1]
    assert not list(home.rglob("*.sqlite3"))


def test_all_rounds_of_a_turn_begin_alike():
    def lookup() -> str:
        """A tool."""
        return "found"

    model = ScriptedModel(call())
    history = create_history([*FACT, *small_talk(60)])
    create_chain(model, history, None, [lookup], "auto", 2000, summary_model=ScriptedModel()).invoke(
        "My locker?"
    )
    assert "417" in prompt_text(model.requests[0])
    assert model.requests[1][:-2] == model.requests[0]


def test_a_follow_up_under_retrieve_still_sees_the_long_answer_before_it():
    history = create_history([*small_talk(60), HumanMessage("A poem"), AIMessage("roses " * 500)])
    window = Memory(history, budget=2000, strategy="retrieve").preview("Make it shorter")
    assert texts(window.history)[:2] == ["A poem", "roses " * 500]


def test_pins_are_in_every_request_through_compaction_undo_and_restart(opener):
    Memory(opener("s")).remember("I am allergic  to\npeanuts")
    model = ScriptedModel()
    chain = create_chain(model, opener("s"), None, (), "auto", 800, summary_model=ScriptedModel())
    for number in range(20):
        chain.invoke(f"{number} " + "mild " * 60)
        if number % 7 == 0:
            opener("s").undo()
    assert all("I am allergic to peanuts" in request[0].text for request in model.requests)
    assert Memory(opener("s")).forget(1) == "I am allergic to peanuts"
    assert "peanuts" not in chain.memory().preview().system.text


def test_pins_that_would_crowd_the_budget_are_refused_with_the_reason():
    memory = Memory(create_history(), budget=400, shared_pins=["shared"])
    with pytest.raises(BudgetError, match="every request"):
        memory.remember("word " * 200)
    with pytest.raises(UsageError, match="no pin 1"):
        memory.forget(1)
    assert memory.pins == ()
    assert "shared" in memory.preview().system.text


def test_changing_a_message_after_it_was_added_does_not_change_the_window(opener):
    memory, reply = Memory(opener("s")), AIMessage("kept")
    memory.add(HumanMessage("Hi"), reply)
    reply.content = "changed"
    reply.additional_kwargs["reasoning_content"] = "changed"
    assert memory.window().history == Memory(opener("s")).window().history == opener("s").messages


@pytest.mark.parametrize("erase", [True, False])
def test_a_memory_that_is_kept_does_not_quote_what_was_erased_or_trimmed_since(erase):
    history = create_history([*FACT, *small_talk(30), ("human", "Which locker?")])
    memory = Memory(history, budget=1000, strategy="retrieve")
    assert "417" in prompt_text(memory.window().messages)
    if erase:
        history.clear()
        history.add_messages([*small_talk(31), ("human", "Which door?")])
    else:
        trim_history(history, 50)
    assert "417" not in prompt_text(memory.window().messages)


def test_a_lists_pins_outlast_a_trim_but_not_a_clear():
    messages = [SystemMessage("Be brief."), *small_talk(3)]
    memory = Memory(messages)
    assert memory.system == "Be brief."
    memory.remember("No peanuts.")
    trim_history(messages, 3)
    assert memory.pins == ("No peanuts.",)
    del messages[1:]
    assert memory.pins == ()


def test_compacting_waits_for_another_turn_only_as_long_as_it_was_told():
    history = create_history(small_talk(3))
    memory = Memory(history, strategy="auto", summary_model=ScriptedModel(), lock_timeout=0)
    with (
        Memory(history).turn(),
        ThreadPoolExecutor(1) as pool,
        pytest.raises(SessionBusyError, match="after 0 s"),
    ):
        pool.submit(memory.compact).result()
