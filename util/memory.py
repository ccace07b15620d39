"""History + budget + strategy → window. The one place that decides what the model sees."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from langchain_core.messages import BaseMessage, HumanMessage, message_to_dict

from longtalk.util._base import sync
from longtalk.util._base.logging import logger
from longtalk.util.errors import BudgetError, UsageError
from longtalk.util.history.entry import Entry
from longtalk.util.history.history import Session
from longtalk.util.history.mirror import AnyHistory, session_of
from longtalk.util.llm.limits import BUDGET_FOR_UNKNOWN_WINDOW
from longtalk.util.log.content import whole_text
from longtalk.util.log.reading import advance, message_at
from longtalk.util.log.records import MessageRecord, now, text_of
from longtalk.util.log.state import Cut, Head
from longtalk.util.log.turn_lock import DEFAULT_WAIT_SECONDS, TurnLock, between_turns
from longtalk.util.window.build import Plan, Planner
from longtalk.util.window.clip import DEFAULT_CLIP_CHARS
from longtalk.util.window.options import Rules
from longtalk.util.window.prompt import SYSTEM_PROMPT, pins_section
from longtalk.util.window.summary import CALLS_PER_TURN, Summariser
from longtalk.util.window.tokens import TokenCounter
from longtalk.util.window.window import Stats, Window

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings
    from langchain_core.runnables import Runnable
    from langchain_core.tools import BaseTool

    from longtalk.util.recall.recall import Excerpts

__all__ = ["Memory", "Stats", "Window"]

PIN_SHARE = 0.25
_UNSTORED_ID = 2**31 - 1


class Memory:
    """The window over a history, for a loop of your own:

        with memory.turn():
            memory.add(HumanMessage(question))
            memory.add(model.invoke(memory.window().messages))

    It is cheap to build. All that lasts is kept in the history. The arguments are those of `create_chain`;
    `tools` are only counted, and `summarize` and `auto` need a `summary_model` to write summaries.
    """

    def __init__(
        self,
        history: AnyHistory,
        *,
        system: str | None = None,
        tools: Sequence[Any] = (),
        strategy: str = "trim",
        budget: int | None = None,
        max_messages: int | None = None,
        token_counter: TokenCounter | None = None,
        summary_model: "Runnable[Any, Any] | None" = None,
        embeddings: "Embeddings | None" = None,
        shared_pins: Sequence[str] = (),
        clip_chars: int = DEFAULT_CLIP_CHARS,
        lock_timeout: float = DEFAULT_WAIT_SECONDS,
        auto_compact: bool = True,
    ) -> None:
        if not isinstance(system, str | None):
            raise UsageError(f"system is a {type(system).__name__}. Give the prompt as a string.")
        self._session = history if isinstance(history, Session) else session_of(history)
        self._rules = Rules(
            tools=tools,
            strategy=strategy,
            budget=BUDGET_FOR_UNKNOWN_WINDOW if budget is None else budget,
            max_messages=max_messages,
            token_counter=token_counter,
            shared_pins=shared_pins,
            clip_chars=clip_chars,
        )
        self._strategy = self._rules.strategy
        self._system = system
        self._summary_model = summary_model
        self._embeddings = embeddings
        self._lock_timeout = lock_timeout
        self._auto_compact = auto_compact

        self._estimate: int | None = None  # of the last window, for the reply to correct
        # The question that the next two belong to, and the floor then. Ids alone begin again after clear().
        self._question: tuple[MessageRecord, int] | None = None
        self._summary_calls = 0
        self._excerpts: Excerpts | None = None

    def turn(self) -> TurnLock:
        """Hold the session, in `with` or `async with`, so that each answer follows its question."""
        return TurnLock(self._session.log, self._lock_timeout)

    def add(self, *messages: BaseMessage) -> None:
        """Append to the history. A reply's usage corrects the estimate of the last window."""
        if any(message.type == "human" for message in messages):
            self._session.catch_up()
            self._keep_system()
        self._session.add(messages, estimate=self._estimate)
        self._estimate = None

    async def aadd(self, *messages: BaseMessage) -> None:
        await sync.call(self.add, *messages)

    def window(self, *, recall: bool = True) -> Window:
        """The request to send now. If the window is full, this moves its start, and may write a summary."""
        return sync.run(self.awindow(recall=recall))

    async def awindow(self, *, recall: bool = True) -> Window:
        planner, plan = await sync.call(self._advance)
        if plan.absent and self._auto_compact and (summariser := self._summariser(planner)):
            spent = await summariser.catch_up(plan.start, CALLS_PER_TURN - self._summary_calls)
            if spent:
                self._summary_calls += spent
                planner, plan = await sync.call(self._advance)

        # The same excerpts for all rounds of a turn, so that each request begins like the last.
        if not (recall and self._excerpts and plan.has_room_for(self._excerpts.text)):
            self._excerpts = None
            if recall and planner.recall_tokens(plan) > 0:
                embeds = self._embeddings is not None
                self._excerpts = await sync.call(self._recall_for, planner, plan, waits_for_model=embeds)
        fit = plan.quoting(self._excerpts.text) if self._excerpts else plan.fit
        self._estimate = None if self._rules.token_counter else fit.raw_tokens
        return planner.window(plan, fit, self._excerpts.ids if self._excerpts else ())

    def preview(self, question: str = "", *, recall: bool = True) -> Window:
        """The window as it stands, or as `question` would make it. Stores and summarises nothing.

        With no question, what is recalled is what bears on the last one.
        """
        head, extra = self._head(), []
        if question:
            record = MessageRecord(_UNSTORED_ID, now(), message_to_dict(HumanMessage(question)))
            head, extra = advance(head, [record]), [Entry(self._session.log, record)]
        planner = self._planner(head)
        plan = self._plan(planner, extra)
        if recall and planner.recall_tokens(plan) > 0 and (excerpts := self._recall_for(planner, plan)):
            return planner.window(plan, plan.quoting(excerpts.text), excerpts.ids)
        return planner.window(plan, plan.fit)

    def stats(self) -> Stats:
        window, head = self.preview(recall=False), self._session.head()
        usage = head.usage
        return Stats(
            dict(head.view.counts),
            usage.input,
            usage.output,
            usage.cached,
            usage.summary_input,
            usage.summary_output,
            window,
        )

    @property
    def system(self) -> str:
        """The system prompt in force."""
        return self._prompt(self._head())

    @property
    def summary(self) -> str:
        """The running summary. Assign to it to correct it."""
        return self._head().summary.text

    @summary.setter
    def summary(self, text: str) -> None:
        self._require_summaries()
        planner = self._planner(self._head())
        size, most = planner.meter.count_text(text), self._strategy.summary_tokens(planner.room)
        if size > most:
            raise BudgetError(f"That summary has {size:,} tokens, and {most:,} fit. Shorten it.")
        with between_turns(self._session.log, self._lock_timeout):
            self._session.amend(
                "checkpoint", lambda head: replace(head, summary=replace(head.summary, text=text))
            )

    def compact(self, focus: str = "") -> int:
        """Summarise all but the last turn now, any backlog too. Returns how many messages were folded in."""
        self._require_summaries()
        with between_turns(self._session.log, self._lock_timeout):
            summariser = self._summariser(self._planner(self._head()))
            if summariser is None:
                raise UsageError("There is no model to write the summary. Give a summary_model.")
            turn = self._session.last_turn()
            folded = sync.run(summariser.compact(turn[0].id, focus)) if turn else 0
            if folded:
                self.restart_window()
            return folded

    def restart_window(self) -> None:
        """Start the window at the last turn. What lies before is left to the summary and to recall."""
        if turn := self._session.last_turn():
            self._save(Cut(turn[0].id, turn[0].id, self._rules.limits))

    @property
    def pins(self) -> tuple[str, ...]:
        """This session's pinned facts."""
        return self._head().state.pins

    def remember(self, fact: str) -> None:
        """Pin a fact into every request of this session."""
        fact = " ".join(fact.split())
        if not fact:
            raise UsageError("There is nothing to remember. Give the fact as text.")
        if fact not in self.pins:
            self.check_pin(fact)
            self._session.change_pins(lambda pins: (*pins, fact))

    def forget(self, number: int) -> str:
        """Remove the pin with this number, counted from 1, and return it."""
        pins = self.pins
        if not 1 <= number <= len(pins):
            raise UsageError(f"There is no pin {number}: this session has {len(pins)}.")
        self._session.change_pins(lambda now: tuple(pin for pin in now if pin != pins[number - 1]))
        return pins[number - 1]

    def check_pin(self, fact: str) -> None:
        """Raise BudgetError if one more pin would crowd out the conversation."""
        planner = self._planner(self._session.head())
        size = planner.meter.count_text(pins_section([*self._rules.shared_pins, *self.pins, fact]))
        most = int((planner.room + planner.meter.count_text(planner.pins)) * PIN_SHARE)
        if size > most:
            raise BudgetError(
                f"Pins would take {size:,} tokens of every request, and the budget leaves them {most:,}. "
                "Shorten this one, forget another, or raise the budget."
            )

    def history_tools(self) -> list["BaseTool"]:
        """`read_output` and `search_history`, which let a model reach what its window leaves out.

        In a chain they read the session of the turn that calls them.
        """
        from longtalk.util.recall.tools import history_tools

        return history_tools(lambda _: self._session)

    def _head(self) -> Head:
        self._session.catch_up()
        return self._session.head()

    def _keep_system(self) -> None:
        if self._system is not None:
            self._planner(self._session.head())  # a prompt that can't fit must not be stored
            self._session.set_state(system=self._system or None)

    def _advance(self) -> tuple[Planner, Plan]:
        planner = self._planner(self._head())
        plan = self._plan(planner, [])
        if plan.cut != planner.head.cut:
            self._save(plan.cut)
        if (turn := plan.turn) and (
            asked := (turn[0].entry.record, planner.head.view.floor)
        ) != self._question:
            self._question = asked
            self._begin_turn(turn[0].entry, turn[0].message)
        return planner, plan

    def _begin_turn(self, question: Entry, form: BaseMessage) -> None:
        self._summary_calls, self._excerpts = 0, None
        if len(text_of(form.content)) < question.chars:
            logger.warning(
                "The message has %s characters, too many for the window, so it was clipped to its "
                "beginning and end. All of it is stored.",
                f"{question.chars:,}",
            )

    def _prompt(self, head: Head) -> str:
        prompt = head.state.system if self._system is None else self._system
        if not prompt and head.view.lead and (lead := message_at(self._session.log, head.view.lead)):
            prompt = whole_text(self._session.log, lead)
        return prompt if prompt and prompt.strip() else SYSTEM_PROMPT

    def _planner(self, head: Head) -> Planner:
        return Planner(self._rules, head, self._prompt(head))

    def _plan(self, planner: Planner, unstored: list[Entry]) -> Plan:
        return planner.plan(self._session.tail(planner.wanted()) + unstored, self._keeps_previous)

    def _keeps_previous(self, question: Entry) -> bool:
        if not self._strategy.recall_first:
            return True
        from longtalk.util.recall.terms import is_follow_up

        return is_follow_up(question.record.text)

    def _save(self, cut: Cut) -> None:
        self._session.amend("checkpoint", lambda head: replace(head, cut=cut))

    def _summariser(self, planner: Planner) -> Summariser | None:
        if not self._strategy.summarises or self._summary_model is None:
            return None
        size = self._strategy.summary_tokens(planner.room)
        return Summariser(
            self._session, self._summary_model, planner.meter, self._rules.clipper, planner.limit, size
        )

    def _require_summaries(self) -> None:
        if not self._strategy.summarises:
            raise UsageError("This strategy sends no summary. Use the strategy 'summarize' or 'auto'.")

    def _recall_for(self, planner: Planner, plan: Plan) -> "Excerpts | None":
        from longtalk.util.recall.recall import Recall  # numpy loads only if recall is used

        entry, question, *_ = plan.turn[0]
        earlier = self._session.last_turn(None if entry.id == _UNSTORED_ID else entry.id)
        tokens = planner.recall_tokens(plan)
        # A caller's counter need not add up, so the result is measured, and tried once more with less.
        for allowed in (tokens, tokens // 2):
            excerpts = Recall(self._session.log, self._embeddings).excerpts(
                text_of(question.content),
                previous="\n".join(each.record.text for each in earlier if each.role != "tool"),
                before=plan.start,
                tokens=allowed,
                count=planner.meter.count_text,
            )
            if not excerpts.text or plan.has_room_for(excerpts.text):
                return excerpts if excerpts.text else None
        return None
