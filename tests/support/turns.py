"""Many turns at once, for the tests and the benchmark of the turn lock."""

import asyncio

from longtalk.app.chain import create_chain
from tests.support.models import ScriptedModel
from tests.support.processes import open_at


def answer_to(question):
    return f"re: {question}"


def echo_model():
    return ScriptedModel(default=lambda request: answer_to(request[-1].text))


def questions(label, count, size=0):
    return [f"{label} {number} ".ljust(size, ".") for number in range(count)]


def take_turns(place, asked):
    chain = create_chain(echo_model(), open_at(place), budget=4000)
    for question in asked:
        chain.invoke(question)


async def ask_at_once(place, asked_in):
    """Ask all questions of all sessions at the same moment, as a server would."""
    chain = create_chain(echo_model(), lambda session_id: open_at(place, session_id), budget=4000)
    await asyncio.gather(
        *(
            chain.ainvoke(question, {"configurable": {"session_id": session_id}})
            for session_id, asked in asked_in.items()
            for question in asked
        )
    )


def lost_and_apart(history, asked):
    """How many questions and answers are missing, and how many answers don't follow their question."""
    stored = [message.text for message in history.messages]
    lost = len({*asked, *map(answer_to, asked)} - set(stored))
    apart = sum(
        text.startswith(answer_to("")) and text != answer_to(before)
        for before, text in zip(["", *stored], stored, strict=False)
    )
    return lost, apart
