"""One turn on the screen: the reply as it streams, thoughts apart from it, and each tool step."""

from collections.abc import Generator
from contextlib import closing
from typing import Any, cast
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.runnables import RunnableConfig

from longtalk.app.chain import Chain
from longtalk.app.cli.terminal.reply import Reply
from longtalk.app.cli.terminal.screen import Screen
from longtalk.util.llm.reasoning import ThinkingSplitter, split_thinking


def show_answer(
    screen: Screen, chain: Chain, question: HumanMessage, stream: bool, answer_alone: bool
) -> None:
    with screen.reply() as reply:
        view = _TurnView(screen, reply, holding=answer_alone or not stream)
        config = RunnableConfig(callbacks=[view])
        try:
            if stream:
                with closing(cast("Generator[AIMessageChunk]", chain.stream(question, config))) as chunks:
                    for chunk in chunks:
                        view.take(chunk)
            else:
                view.take(chain.invoke(question, config))
        except KeyboardInterrupt:
            view.finish()
            raise
        view.finish()
    if view.finish_reason == "length":
        screen.note("The reply reached the model's length limit. Ask it to go on.")


class _TurnView(BaseCallbackHandler):
    """With `holding`, text waits for the turn's end: only then is it known to be the answer."""

    def __init__(self, screen: Screen, reply: Reply, holding: bool) -> None:
        self._screen = screen
        self._reply = reply
        self._holding = holding
        self._held: list[str] = []
        self._splitter = ThinkingSplitter()
        self._calls: dict[UUID, tuple[str, dict[str, Any]]] = {}
        self.finish_reason = ""

    def take(self, piece: AIMessage) -> None:
        self.finish_reason = piece.response_metadata.get("finish_reason") or self.finish_reason
        self._show(str(piece.additional_kwargs.get("reasoning_content") or ""), "")
        if self._holding:
            self._held.append(piece.text)
        else:
            self._show(*self._splitter.feed(piece.text))

    def finish(self) -> None:
        self._show(*(split_thinking("".join(self._held)) if self._holding else self._splitter.flush()))

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        self._held, self._splitter = [], ThinkingSplitter()

    def on_tool_start(
        self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **details: Any
    ) -> None:
        self._calls[run_id] = serialized["name"], details.get("inputs") or {}

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        failed = getattr(output, "status", None) == "error"
        self._screen.tool_step(*self._calls.pop(run_id), str(getattr(output, "text", output)), failed)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._screen.tool_step(*self._calls.pop(run_id), str(error).partition("\n")[0], failed=True)

    def _show(self, thoughts: str, answer: str) -> None:
        if thoughts:
            self._reply.think(thoughts)
        if answer:
            self._reply.write(answer)
