"""The forms in which a chain takes its input."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import HumanMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue

from longtalk.util.errors import UsageError
from longtalk.util.window.context import Context


@dataclass(frozen=True)
class Question:
    """A chain's input, once it has been read."""

    message: HumanMessage | None  # None asks for another answer to the session's last question
    context: Context = None
    variables: Mapping[str, Any] = field(default_factory=dict)


Input = str | HumanMessage | PromptValue | Mapping[str, Any] | Question


def read_question(given: object) -> Question:
    if isinstance(given, Question):
        return given
    if isinstance(given, Mapping) and "input" in given:
        variables = {name: value for name, value in given.items() if name != "context"}
        return Question(_as_message(given["input"]), given.get("context"), variables)
    return Question(_as_message(given))


def _as_message(question: object) -> HumanMessage:
    """Whatever a chat model takes, so that a prompt template can come first, if it is one user message."""
    given: Any = question.to_messages() if isinstance(question, PromptValue) else question
    try:
        [message] = convert_to_messages(given if isinstance(given, list) else [given])
    except (ValueError, NotImplementedError):
        message = None
    if not isinstance(message, HumanMessage):
        raise UsageError(
            f"The question is a {type(question).__name__}, and not one user message. Give a string, a "
            'HumanMessage, or a dict with one under "input"; the chain adds the prompt and the history.'
        )
    blocks = [message.content] if isinstance(message.content, str) else message.content
    if not message.text.strip() and all(
        isinstance(each, str) or each.get("type") == "text" for each in blocks
    ):
        raise UsageError("The question is empty. Give some text.")
    return message
