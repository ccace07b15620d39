"""From a session's state and tail to the window: which messages, under which system message."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from langchain_core.messages import HumanMessage, message_to_dict

from longtalk.util.errors import BudgetError
from longtalk.util.history.history import History
from longtalk.util.log.reading import advance
from longtalk.util.log.records import Record, now
from longtalk.util.log.state import Workaround, within
from longtalk.util.recall.excerpt import Excerpt
from longtalk.util.window.clip import Clipper, clipped_middles, shortened
from longtalk.util.window.context import CLIPPED, beginning
from longtalk.util.window.cut import Cutter, last_turn
from longtalk.util.window.options import Options
from longtalk.util.window.prompt import (
    context_section,
    facts_section,
    summary_section,
)
from longtalk.util.window.summary import summary_in_use
from longtalk.util.window.system import SystemParts, system_parts, system_prompt
from longtalk.util.window.tokens import Meter
from longtalk.util.window.window import Window

UNSTORED_ID = 2**31 - 1  # of a question that is only previewed
FACTS_SHARE = 0.5
NOTE_TOKENS = 12  # allowed beside each message, for the clock's notes and for repairs
# While reading backwards, the size so far is checked once in this many messages.
_BATCH = 32
# A stored start bounds the reading, unless more than this many messages were added with no turn.
_TRUSTED = 512


class WindowBuilder:
    """Builds the window for a session as it stands. It writes nothing and calls no model.

    The *room* is the budget less the system prompt, the pins, the facts and the tools.
    """

    def __init__(
        self, history: History, options: Options, workaround: Workaround, must_reply: bool = False
    ) -> None:
        self._history, self.options, self._workaround = history, options, workaround
        self._must_reply = must_reply
        self.state = state = history.state()
        self.shortfalls: dict[str, str] = {}  # for each part that didn't fit, a notice
        self.tools = tools = "" if "tools" in workaround.without else options.tools_json

        self.budget = options.most_tokens
        self.budget = min(self.budget, workaround.budget or self.budget)
        meter = Meter(options.token_counter, state.usage.scale)
        self.limit = meter.usable(self.budget) - options.reserved
        self._tool_tokens = meter.raw_text(tools)
        self.system = self._with_facts_that_fit(system_parts(history, options, state), meter)
        fixed = meter.raw([self.system.message()]) + self._tool_tokens
        # A correction that left no room would stand for ever, as no further reply could correct it.
        self.meter = (
            meter if meter.corrected(fixed) < self.limit * 0.9 else replace(meter, scale=min(meter.scale, 1))
        )
        self.room = self.limit - self.meter.corrected(fixed)
        if self.room < 1:
            parts = {"the system prompt": True, "the pinned facts": self.system.pins, "the tools": tools}
            given = [name for name in parts if parts[name]]
            raise BudgetError(
                f"The budget of {self.budget:,} tokens can't hold {' and '.join(given)} "
                f"({self.meter.corrected(fixed):,} tokens) and a question. Raise the budget, or shorten them."
            )
        target = options.target._replace(without=workaround.without) if workaround.without else options.target
        readable = bool(tools) and options.has_tool("read_output")
        self.clipper = Clipper(
            Meter(options.token_counter), target, self.budget, options.clip_chars, readable
        )

        self.summary_size = options.shares.summary_tokens(self.room)
        self.summary = summary_in_use(state, self.summary_size, self.meter)

        self._context, self._context_tokens = "", 0
        if options.context:
            self._add_context()

        # A stored start means nothing under other limits: a larger window may hold older messages again.
        self.limits = f"{self.budget}/{options.max_messages or '-'}/{options.shares.largest_recall}"
        if options.context:
            self.limits += "/context"
        if workaround.start:
            self.limits += f"/{workaround.start}"
        start, self._shrunk = (state.start, state.shrunk) if state.limits == self.limits else (0, 0)
        self._start = max(start, workaround.start)

    def build(self, question: str = "", headroom: int = 0) -> Window:
        """The window without excerpts.

        Args:
            question: It is put at the end, as if it were stored.
            headroom: The window jumps unless it leaves this many tokens free.
        """
        state, records = self.state, self._history.tail(self._wanted())
        self._must_reply |= bool(records) and records[-1].role == "tool"
        if question:
            records = [*records, Record(UNSTORED_ID, now(), form=message_to_dict(HumanMessage(question)))]
            state = advance(state, records[-1:])
        records = [record for record in records if record.id != state.lead]
        total = state.total - (state.lead is not None)
        whole = len(records) >= total
        if skipped := state.withheld + self._workaround.skipped:
            records = [record for record in records if not within(skipped, record.id)]
        records = self.options.edited(records)

        room = self.room - self._context_tokens
        for_recall = self.options.shares.kept_free(room)
        if whole:
            # While all fits, the request is the system prompt and the history, with nothing added.
            summary = "" if self.summary.count else self._summary()
            free = headroom + (min(for_recall, room // 3) if self.options.scope == "user" else 0)
            cutter = self._cutter(summary, is_whole=not skipped)
            if window := cutter.hold(records, self._shrunk, self.limit - free):
                return self._accounted(window, cutter, total, start=0)

        summary = self._summary()
        cutter = self._cutter(summary)
        allowance = self.limit - for_recall
        window = None if whole else cutter.hold(records, self._shrunk, allowance - headroom)
        window = window or cutter.jump(records, self._shrunk, allowance, self._keeps_previous(records))
        return self._accounted(window, cutter, total, start=window.first_id or self._start)

    def recall_tokens(self, window: Window, sure: bool = False) -> int:
        """How many tokens of excerpts the window has room for. If they are `sure` to be needed, more."""
        shares = self.options.shares
        if "excerpts" in self._workaround.without or not (shares.largest_recall and window.sent):
            return 0
        if not (window.absent or self.options.scope == "user" or clipped_middles(window.sent)):
            return 0
        most = shares.largest_recall if shares.recall_first else shares.recall_tokens(self.room, sure)
        return min(self.limit - window.tokens, most)

    def quoting(self, window: Window, block: str, excerpts: Sequence[Excerpt]) -> Window | None:
        """The window with excerpts before its question, where they leave the cached beginning alone.

        Returns None if they don't fit.
        """
        sent, index = list(window.sent), len(window.sent) - len(window.turn)
        sent[index] = self.clipper.after(block, sent[index])
        larger = window.measure(sent, window.shrunk)
        if larger.tokens > self.limit:
            return None
        return replace(
            window,
            history=larger.history,
            tokens=larger.tokens,
            estimate=larger.estimate,
            recalled=tuple(sorted(each.message_id for each in excerpts if not each.elsewhere)),
            excerpts=tuple(excerpts),
            fixed_parts=lambda: window.fixed_parts() | {"recalled": larger.tokens - window.tokens},
        )

    def _with_facts_that_fit(self, parts: SystemParts, meter: Meter) -> SystemParts:
        """Facts that were saved under a larger budget must not make every turn under this one fail."""
        if not (facts := parts.facts):
            return parts
        room = self.limit - meter.corrected(
            meter.raw([replace(parts, facts=()).message()]) + self._tool_tokens
        )
        while facts and meter.count_text(facts_section(facts)) > room * FACTS_SHARE:
            facts = facts[1:]
        if lost := len(parts.facts) - len(facts):
            self.shortfalls["facts"] = (
                f"The budget has no room for the oldest {lost} of {len(parts.facts)} remembered facts, "
                "so they were not sent. Raise it."
            )
        return replace(parts, facts=facts)

    def _add_context(self) -> None:
        """It gets what the last two turns and the summary leave free, and at least two thirds of the room."""
        last = self._history.last_turn()
        turns = [*last, *(self._history.last_turn(last[0].id) if last else ())]
        needed = self.meter.corrected(sum(self.clipper.show(each).tokens + NOTE_TOKENS for each in turns))
        needed += self.meter.count_text(self._summary()) + self.meter.count_text(context_section("-"))
        given, template = self.options.context, self.options.template
        kept = beginning(given, self.room - min(needed, self.room // 3), self.meter)
        if kept != given:
            self.shortfalls["context"] = (
                f"The context has {len(given):,} characters, too many for the window, "
                f"so only its first {max(0, len(kept) - len(CLIPPED)):,} were sent."
            )
        self._context_tokens = self.meter.count_text(kept)
        if template and "context" in template.input_variables:
            self.system = replace(
                self.system, prompt=system_prompt(self._history, self.options, self.state, kept)
            )
        else:
            self._context = context_section(kept)

    def _wanted(self) -> Callable[[Record], bool]:
        """For reading backwards: true back to the window's start, or until no more could possibly fit."""
        batch: list[Record] = []
        tokens, asked, start = 0, False, self._start
        due = _TRUSTED if start else _BATCH

        def wanted(record: Record) -> bool:
            nonlocal tokens, asked, due
            if record.id < start or (asked and tokens > self.limit):
                return False
            asked = asked or record.role == "human"
            batch.append(record)
            if len(batch) == due:
                due = _BATCH
                tokens += self.meter.corrected(sum(self.clipper.show(each, "short").tokens for each in batch))
                batch.clear()
            return True

        return wanted

    def _keeps_previous(self, records: Sequence[Record]) -> bool:
        """Whether the turn before the question outranks recall."""
        if not (self.options.shares.recall_first and records):
            return True
        from longtalk.util.recall.terms import is_follow_up

        return is_follow_up(last_turn(records)[0].text)

    def _accounted(self, window: Window, cutter: Cutter, total: int, start: int) -> Window:
        """The window, with an account of the messages and tokens that it holds and doesn't."""
        parts, summary = cutter.system, cutter.system.summary
        ids = tuple({each.record.id: None for each in window.sent})
        absent = max(0, total - len(ids))
        stored = self.summary
        summarised = max(0, min(stored.count - sum(map(stored.covers, ids)), absent)) if summary else 0
        if self.state.lead is not None:
            ids = (self.state.lead, *ids)

        def fixed_parts() -> dict[str, int]:
            lesser = replace(parts, summary="", pins="", facts=()), replace(parts, summary="")
            messages = (*(each.message(window.sent) for each in lesser), window.system)
            system, with_pins, with_summary = (self.meter.count([message]) for message in messages)
            tools = self.meter.corrected(self._tool_tokens)
            context = {"context": self._context_tokens} if self._context_tokens else {}
            return context | {
                "system": system - (0 if self._context else self._context_tokens),
                "pins": with_pins - system,
                "summary": with_summary - with_pins,
                "tools": tools,
            }

        return replace(
            window,
            budget=self.budget,
            shown=len(ids),
            summarised=summarised,
            left_out=absent - summarised,
            ids=ids,
            without=self._workaround.without,
            facts=tuple(self.system.facts),
            tools=self.tools,
            sections=parts.sections(window.sent),
            measure=cutter.measure,
            start=start,
            fixed_parts=fixed_parts,
        )

    def _summary(self) -> str:
        """The summary's section of the system message."""
        shares, text = self.options.shares, self.summary.text
        if not (shares.summarises and text) or "summary" in self._workaround.without:
            return ""
        # Twice its share, so that a small correction of the count doesn't clip it differently each turn.
        section = summary_section(shortened(text, 2 * self.summary_size, self.meter))
        return section if self.meter.count_text(section) <= (self.room - self._context_tokens) // 2 else ""

    def _cutter(self, summary: str, is_whole: bool = False) -> Cutter:
        system = replace(self.system, summary=summary) if summary else self.system
        sizes = self.meter, self.clipper, self.limit, self.options.max_messages
        return Cutter(system, self.tools, *sizes, is_whole, self._must_reply, self._context)
