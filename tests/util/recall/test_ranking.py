"""What comes back and how much of it, through Memory."""

from datetime import datetime, timedelta

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from longtalk import Memory, create_history, open_store


def chatter(count=200, time=None):
    lines = ("Is rain forecast for zone {}?", "Zone {} should stay dry until evening.")
    return [
        {"type": ("human", "ai")[n % 2], "content": lines[n % 2].format(n // 2)}
        | ({"time": time} if time else {})
        for n in range(count)
    ]


def ago(**span):
    return (datetime.now() - timedelta(**span)).isoformat()


def ask(history, question, **options):
    memory = Memory(history, **{"strategy": "retrieve", "budget": 1000} | options)
    memory.add(HumanMessage(question))
    return memory.window()


def recalled(messages, question, **options):
    return [each.text for each in ask(create_history(messages), question, **options).excerpts]


@pytest.mark.parametrize(
    ("old", "new", "question"),
    [
        ("I live in Leeds.", "We moved to York.", "Where do I live?"),
        ("My dentist is Dr. Okafor.", "Okafor has retired, and Lind took over.", "Who is my dentist?"),
        ("我住在南京。", "我们搬到苏州了。", "我住在哪里？"),
    ],
)
def test_what_replaced_a_fact_comes_back_with_it_and_dated(old, new, question):
    march, june = "2024-03-01T10:00:00", "2024-06-01T10:00:00"
    messages = [{"type": "human", "content": old, "time": march}, *chatter(time=march)]
    messages += [{"type": "human", "content": new, "time": june}, *chatter(time=june)]
    block = ask(create_history(messages), question).messages[-1].text
    assert block.index("[2024-03-01]") < block.index(old) < block.index("[2024-06-01]") < block.index(new)


def test_news_alone_answers_no_question_about_something_else():
    assert recalled([("human", "We moved to York."), *chatter()], "What is my blood group?") == []


@pytest.mark.parametrize(
    ("taste", "request_"),
    [("I avoid nightlife.", "Suggest hotels in Las Vegas"), ("我不吃辣。", "推荐几家餐厅")],
)
def test_a_request_for_advice_brings_tastes_that_share_no_word_with_it(taste, request_):
    assert taste in recalled([("human", taste), *chatter()], request_)


@pytest.mark.parametrize("repeats", [150, 1500])
def test_a_repeat_comes_once_and_leaves_room_for_the_fact(repeats):
    echo = [("human", "Anything else?"), ("ai", "We talked about your locker")] * repeats
    found = recalled([("human", "My locker is 417"), ("ai", "Noted."), *echo], "What about my locker?")
    assert "My locker is 417" in found
    assert found.count("We talked about your locker") == 1


@pytest.mark.parametrize(
    "words", ["ok", "Good morning!", "谢谢", "Thanks, that helps a lot", "Sure, sounds good", "好的", "👍"]
)
def test_small_talk_recalls_nothing_even_if_it_was_said_before(words):
    assert recalled([("human", f"{words} My locker is 417."), *chatter()], words, budget=2000) == []


@pytest.mark.parametrize("others", [0, 600])
@pytest.mark.parametrize(
    "question", ["How old is Mia?", "When is Mia's birthday?", "Can I take Mia to the zoo?"]
)
def test_a_question_that_names_what_the_user_told_gets_it_from_their_first_day_on(question, others):
    ann = open_store("memory").user("ann")
    ann.history("family").add_messages([("human", "My daughter Mia turns six in March."), ("ai", "Lovely.")])
    ann.history("weather").add_messages(chatter(others))
    assert "Mia turns six" in ask(ann.history("new"), question, scope="user").messages[-1].text


def test_a_message_gets_as_much_as_it_is_likely_to_need():
    pots = [("human", f"I fired pot {n} in the kiln, and its glaze ran.") for n in range(200)]

    def tokens(question):
        return ask(create_history([*pots, *chatter(600)]), question, strategy="auto", budget=2000).parts[
            "recalled"
        ]

    assert tokens("Explain how a brick kiln works.") == 0
    assert 0 < tokens("Kiln glaze?") <= 300
    assert 0.3 * 2000 < tokens("Which of my pots did I fire in the kiln?") <= 0.7 * 2000


@pytest.fixture
def ann():
    ann = open_store().user("ann")
    for days, text in ((40, "Booked the ferry."), (3, "The boiler leaks."), (1, "Pho for supper.")):
        ann.history(f"s{days}").add_messages([{"type": "human", "content": text, "time": ago(days=days)}])
    talk = {"type": "human", "content": "We talked for days, last time.", "time": ago(days=400)}
    ann.history("old").add_messages([talk])
    return ann


@pytest.mark.parametrize(
    ("question", "found"),
    [
        ("What did we talk about last time?", "Pho for supper."),
        ("上次我们聊了什么？", "Pho for supper."),
        ("What did we talk about 3 days ago?", "The boiler leaks."),
        ("大前天我说了什么？", "The boiler leaks."),
    ],
)
def test_a_time_alone_brings_what_was_said_then(ann, question, found):
    assert [each.text for each in ask(ann.history("new"), question, scope="user").excerpts] == [found]


def document(question):
    page = "Clause {} covers routine upkeep of the grounds and the buildings. " * 15
    pages = [f"[page {n}]\n{page.format(*range(n * 1000, n * 1000 + 15))}\n" for n in range(1, 301)]
    pages[149] += "The valve code is 7731.\n"
    pages[199] += "Parking costs 40 euros.\n"
    return f'{question}\n\n<file name="lease.pdf">\n' + "\n".join(pages) + "</file>"


@pytest.mark.parametrize("strategy", ["auto", "retrieve"])
@pytest.mark.parametrize("budget", [2000, 16_000])
def test_the_middle_of_a_clipped_document_is_in_the_first_request_and_in_later_ones(strategy, budget):
    history, options = create_history(), {"strategy": strategy, "budget": budget}
    first = ask(history, document("What is the valve code?"), **options)
    [excerpt] = first.excerpts
    assert "The valve code is 7731." in excerpt.text
    assert "[… lease.pdf, page 150]" in excerpt.text
    assert first.tokens <= budget

    history.add_messages([AIMessage("7731.")])
    for question, answer in (
        ("How much is parking?", "40 euros"),
        ("What does page 77 say?", "Clause 77014"),
    ):
        assert answer in ask(history, question, **options).messages[-1].text
        history.add_messages([AIMessage("There.")])


def test_a_pasted_text_is_searched_by_the_question_at_its_end():
    lines = [f"Entry {n}: the pump ran for {n % 50} minutes." for n in range(8000)]
    lines[4000] = "The valve code is 7731."
    assert "7731" in recalled([], "\n".join([*lines, "What is the valve code?"]), budget=4000)[0]


def test_what_a_clipped_message_shows_is_not_quoted_again():
    assert (
        recalled([], "What is the valve code?\nThe valve code is 7731.\n" + "Upkeep. " * 9000, budget=4000)
        == []
    )


def test_the_middle_of_an_earlier_tool_result_is_recalled():
    padding = "INFO all is well\n" * 2000
    call = AIMessage("", tool_calls=[{"id": "1", "name": "logs", "args": {}}])
    result = ToolMessage(f"{padding}ERROR disk quota exceeded\n{padding}", tool_call_id="1")
    [found] = recalled(
        [("human", "Read the logs."), call, result, ("ai", "Done.")], "Any quota error?", budget=16_000
    )
    assert "ERROR disk quota exceeded" in found
