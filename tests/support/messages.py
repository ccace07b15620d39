"""Short ways to write and read conversations."""

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage


def texts(messages):
    return [message.text for message in messages]


def call(name="lookup", call_id="c", **args):
    return AIMessage("", tool_calls=[{"id": call_id, "name": name, "args": args}])


def result(text="found", call_id="c"):
    return ToolMessage(text, tool_call_id=call_id)


def small_talk(turns, words=40, first=0):
    """Numbered turns of filler, which share no rare word with any test's question."""
    filler = " ".join(["the weather stays mild"] * (words // 4))
    return [
        kind(f"{label} {number}: {filler}")
        for number in range(first, first + turns)
        for kind, label in ((HumanMessage, "question"), (AIMessage, "answer"))
    ]
