"""The chain against a strict server that fails in the ways that providers do."""

import pytest
from langchain_core.messages import HumanMessage

from longtalk.app.chain import create_chain
from longtalk.util.errors import ContentRefusedError, ContextOverflowError, ModelError, TransientModelError
from longtalk.util.history import create_history
from tests.support.messages import small_talk, texts
from tests.support.models import ScriptedModel
from tests.support.server import Call, Failure, MockServer, Reply, count_tokens, request_tokens
from tests.support.wire import model_at, reused_share

FILTERED = Failure(400, {"error": {"message": "Inappropriate content", "code": "data_inspection_failed"}})


@pytest.fixture
def server():
    with MockServer() as server:
        yield server


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    waited = []

    async def sleep(seconds):
        waited.append(seconds)

    monkeypatch.setattr("longtalk.util._base.sync.sleep", sleep)
    return waited


def sent(request):
    return "\n".join(f"{each['role']}: {each['content']}" for each in request["messages"])


@pytest.mark.parametrize("unit", ["the soup needs salt, ", "汤里要放盐，"], ids=["english", "chinese"])
def test_two_hundred_turns_are_never_rejected_and_mostly_repeat_the_last_prompt(server, unit):
    text = unit * (50 // count_tokens(unit))
    server.window, server.default = 4000, text
    chain = create_chain(model_at(server), create_history(storage="file"), budget=4000)
    for number in range(200):
        chain.invoke(f"{number} {text}")
    assert server.rejections == []
    assert reused_share(list(map(sent, server.requests)), count_tokens) >= 0.8


def test_long_chinese_turns_fit_and_the_meter_is_near_the_servers_count(server):
    server.window = 4000
    chain = create_chain(model_at(server, 4000), create_history())
    for number in range(10):
        question = f"{number}" + "红烧肉要小火慢炖呀。" * 100
        meter = chain.memory().preview(question).tokens
        chain.invoke(question)
        assert meter == pytest.approx(request_tokens(server.requests[-1]), rel=0.05)
    assert server.rejections == []


def test_an_overflow_is_cured_within_the_turn_and_its_limit_is_remembered(server):
    server.window = 1000
    history = create_history(small_talk(60))
    assert create_chain(model_at(server), history).invoke("one").text == "OK."
    history.add_messages(small_talk(60))
    assert create_chain(model_at(server), history).invoke("two").text == "OK."
    assert len(server.rejections) == 1


def test_an_overflow_that_names_no_limit_shrinks_until_it_fits(server):
    refusal = Failure(400, {"error": {"code": "1261", "message": "Prompt too long"}})
    server.default = lambda request: refusal if request_tokens(request) > 1000 else "OK."
    chain = create_chain(model_at(server), create_history(small_talk(60)))
    assert chain.invoke("one").text == "OK."
    tries = len(server.requests)
    chain.invoke("two")
    assert len(server.requests) == tries + 1


def test_an_overflow_that_nothing_cures_ends_and_does_not_starve_later_turns(server):
    server.default = Failure(413, "request_too_large")
    chain = create_chain(model_at(server), create_history(small_talk(60)))
    with pytest.raises(ContextOverflowError):
        chain.invoke("one")
    assert len(server.requests) <= 8
    server.default = "OK."
    chain.invoke("two")
    assert len(server.requests[-1]["messages"]) > 100


def test_rate_limits_and_faults_are_waited_out_in_sight(server, waits, caplog):
    server.script(Failure(429, "Slow down", {"Retry-After": "7"}), Failure(503), "")
    history = create_history()
    create_chain(model_at(server), history).invoke("Hi")
    assert waits[0] == 7
    assert "Waiting 7 s" in caplog.text
    assert texts(history.messages) == ["Hi", "OK."]


@pytest.mark.parametrize(
    ("failure", "tries"),
    [
        (Failure(500), 4),
        ("", 4),
        ("<think>only thoughts</think>", 4),
        (Failure(429, "Slow down", {"Retry-After": "3600"}), 1),
        (Failure(401, "Incorrect API key"), 1),
        (Failure(402, "Insufficient Balance"), 1),
    ],
)
def test_a_failed_turn_keeps_its_question_and_stores_no_answer(server, failure, tries):
    server.default = failure
    history = create_history()
    chain = create_chain(model_at(server), history)
    with pytest.raises(ModelError):
        chain.invoke("one")
    assert (len(server.requests), texts(history.messages)) == (tries, ["one"])
    server.default = "OK."
    chain.invoke("two")
    assert server.requests[-1]["messages"][-1]["content"] == "one\n\ntwo"


def test_a_stream_that_breaks_after_text_was_shown_is_not_begun_again(server):
    server.script(Reply("half of an answer", cut_after=1))
    history = create_history()
    with pytest.raises(TransientModelError):
        list(create_chain(model_at(server), history).stream("Hi"))
    assert (len(server.requests), texts(history.messages)) == (1, ["Hi", "half of "])
    assert history.messages[-1].response_metadata["finish_reason"] == "interrupted"


def test_a_refused_question_is_kept_but_stays_out_of_windows_summaries_and_recall(server):
    server.script(FILTERED)
    history = create_history()
    chain = create_chain(model_at(server), history, strategy="auto", budget=800)
    with pytest.raises(ContentRefusedError):
        chain.invoke("forbidden locker talk")
    for number in range(15):
        chain.invoke(f"locker {number} " + "mild " * 60)
    assert history.messages[0].text == "forbidden locker talk"
    assert not any("forbidden" in sent(request) for request in server.requests[1:])


def test_an_earlier_message_that_is_refused_cannot_wedge_the_session(server):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    refusal = Failure(400, "This model does not support image input")
    server.default = lambda request: refusal if "image_url" in sent(request) else "OK."
    chain = create_chain(model_at(server), create_history([HumanMessage([image]), ("ai", "A cat.")]))
    assert texts(chain.batch(["one", "two", "three"])) == ["OK."] * 3
    assert "two" in sent(server.requests[-1])


def test_a_server_that_refuses_tools_is_asked_again_without_them(server, caplog):
    def now() -> str:
        """The time."""
        return "noon"

    server.default = lambda request: (
        Failure(400, "gemma does not support tools") if "tools" in request else "OK."
    )
    create_chain(model_at(server), [], tools=[now]).batch(["one", "two"])
    assert ["tools" in request for request in server.requests] == [True, False, False]
    assert caplog.text.count("can't use tools") == 1


def test_any_models_failure_becomes_a_model_error():
    with pytest.raises(ModelError, match="boom"):
        create_chain(ScriptedModel(RuntimeError("boom")), []).invoke("Hi")


@pytest.mark.parametrize(
    ("failure", "kind"),
    [(Failure(400, "Could not process"), ModelError), (Failure(500, "Failed to parse"), TransientModelError)],
)
def test_a_failure_that_we_cannot_explain_cannot_wedge_the_session_either(server, failure, kind):
    server.default = lambda request: failure if "odd" in sent(request) else "OK."
    chain = create_chain(model_at(server), create_history())
    failed, *answered = chain.batch(["odd", "two", "three"], return_exceptions=True)
    assert isinstance(failed, kind)
    assert texts(answered) == ["OK.", "OK."]


def test_a_guessed_budget_holds_for_its_own_session_alone(server, opener):
    server.script(Failure(413, "request_too_large"))
    opener("a").add_messages(small_talk(10))
    chain = create_chain(model_at(server), opener)
    chain.invoke("Hi", {"configurable": {"session_id": "a"}})
    assert chain.memory("a").preview().budget < 1000
    assert chain.memory("b").preview().budget == 16_000


def test_a_count_that_is_far_too_low_is_not_rejected_turn_after_turn(server):
    server.window = 2000
    chain = create_chain(
        model_at(server), create_history(), token_counter=lambda messages: 20 * len(messages)
    )
    for number in range(40):
        chain.invoke(f"{number} " + "mild " * 100)
    assert 0 < len(server.rejections) <= 4


def test_an_earlier_answer_that_the_filter_refuses_stops_neither_recall_nor_summaries(server):
    server.default = lambda request: FILTERED if "forbidden" in sent(request) else "Noted."
    history = create_history([("human", "Tell me of Lisbon"), ("ai", "Lisbon has a forbidden square.")])
    chain = create_chain(model_at(server), history, strategy="auto", budget=800)
    assert texts(chain.batch([f"Lisbon sight {number}?" for number in range(5)])) == ["Noted."] * 5

    refused = sum("running summary" in sent(request) for request in server.requests)
    assert (refused, chain.memory().summary) == (1, "")
    chain.batch([f"{number} " + "mild " * 60 for number in range(15)])
    assert chain.memory().summary == "Noted."
    assert chain.memory().preview(recall=False).left_out == 2


def test_a_long_rate_limit_costs_no_context(server):
    server.script(*[Failure(429)] * 8)
    chain = create_chain(model_at(server), create_history([("human", "I am Ann"), ("ai", "Hello")]))
    chain.batch(["one", "two", "three"], return_exceptions=True)
    assert all("Ann" in sent(request) for request in server.requests)


def test_a_server_that_answers_an_overflow_with_nothing_gets_less(server, waits):
    server.default = lambda request: "" if request_tokens(request) > 4096 else "OK."
    chain = create_chain(model_at(server), create_history([("human", "mild " * 400), ("ai", "So.")] * 25))
    assert chain.invoke("one").text == "OK."
    server.requests.clear()
    assert (chain.invoke("two").text, len(server.requests), len(waits)) == ("OK.", 1, 1)


@pytest.mark.parametrize("way", ["invoke", "stream"])
def test_a_call_cut_off_before_its_arguments_does_not_run(server, way):
    def heat(degrees: int = 200) -> str:
        """Heat the oven."""
        return "ran"

    server.script(Reply(tool_calls=[Call("heat", "")], finish_reason="length"))
    history = create_history()
    list(getattr(create_chain(model_at(server), history, tools=[heat]), way)("Hi"))
    assert history.messages[2].text.startswith("Error")
