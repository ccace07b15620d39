"""From a session's state and tail to the window: which messages, under which system message."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from langchain_core.messages import HumanMessage, SystemMessage, message_to_dict

from longtalk.util.errors import BudgetError
from longtalk.util.history.history import History
from longtalk.util.log.reading import advance, message_at
from longtalk.util.log.records import Record, now
from longtalk.util.log.state import State, Workaround, within
from longtalk.util.window.blocks import Content, as_blocks, changed, encodable, joined
from longtalk.util.window.clip import Clipper, shortened
from longtalk.util.window.cut import Cutter, last_turn
from longtalk.util.window.options import Options
from longtalk.util.window.prompt import SYSTEM_PROMPT, pins_section, summary_section, system_message
from longtalk.util.window.summary import summary_in_use
from longtalk.util.window.tokens import Meter
from longtalk.util.window.window import Window

UNSTORED_ID = 2**31 - 1  # of a question that is only previewed
# While reading backwards, the size so far is checked once in this many messages.
_BATCH = 32
# A stored start bounds the reading, unless more than this many messages were added with no turn.
_TRUSTED = 512


class WindowBuilder:
    """Builds the window for a session as it stands. It writes nothing and calls no model.

    The *room* is the budget less the system prompt, the pins and the tools.
    """

    def __init__(
        self, history: History, options: Options, workaround: Workaround, must_reply: bool = False
    ) -> None:
        self._history, self._options, self._workaround = history, options, workaround
        self._must_reply = must_reply
        self.state = state = history.state()
        self.prompt = system_prompt(history, options, state)
        self.pins = pins_section([*options.shared_pins, *state.pins])
        self.tools = tools = "" if "tools" in workaround.without else options.tools_json

        self.budget = options.most_tokens
        self.budget = min(self.budget, workaround.budget or self.budget)
        meter = Meter(options.token_counter, state.usage.scale)
        self.limit = meter.usable(self.budget)
        self._tool_tokens = meter.raw_text(tools)
        fixed = meter.raw([self._system("")]) + self._tool_tokens
        # A correction that left no room would stand for ever, as no further reply could correct it.
        self.meter = (
            meter if meter.corrected(fixed) < self.limit * 0.9 else replace(meter, scale=min(meter.scale, 1))
        )
        self.room = self.limit - self.meter.corrected(fixed)
        if self.room < 1:
            parts = {"the system prompt": True, "the pinned facts": self.pins, "the tools": tools}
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

        # A stored start means nothing under other limits: a larger window may hold older messages again.
        self.limits = f"{self.budget}/{options.max_messages or '-'}/{options.shares.largest_recall}"
        if workaround.start:
            self.limits += f"/{workaround.start}"
        start, self._shrunk = (state.start, state.shrunk) if state.limits == self.limits else (0, 0)
        self._start = max(start, workaround.start)

    def build(self, question: str = "") -> Window:
        """The window without excerpts. A `question` is put at its end, as if it were stored."""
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

        if whole:
            # While all fits, the request is the system prompt and the history, with nothing added.
            summary = "" if self.summary.count else self._summary()
            if window := self._cutter(summary, is_whole=not skipped).hold(records, self._shrunk, self.limit):
                return self._accounted(window, summary, total, start=0)

        summary = self._summary()
        cutter = self._cutter(summary)
        allowance = self.limit - self._options.shares.recall_tokens(self.room)
        window = None if whole else cutter.hold(records, self._shrunk, allowance)
        window = window or cutter.jump(records, self._shrunk, allowance, self._keeps_previous(records))
        return self._accounted(window, summary, total, start=window.first_id or self._start)

    def recall_tokens(self, window: Window) -> int:
        """How many tokens of excerpts the window has room for."""
        if "excerpts" in self._workaround.without or not (window.absent and window.sent):
            return 0
        shares = self._options.shares
        most = shares.largest_recall if shares.recall_first else shares.recall_tokens(self.room)
        return min(self.limit - window.tokens, most)

    def quoting(self, window: Window, block: str, ids: Sequence[int]) -> Window | None:
        """The window with excerpts before its question, where they leave the cached beginning alone.

        Returns None if they don't fit.
        """
        sent, index = list(window.sent), len(window.sent) - len(window.turn)
        question = sent[index]
        content = joined(encodable(block), question.message.content)
        sent[index] = self.clipper.show_as(question.record, changed(question.message, content=content))
        larger = replace(self._cutter(""), system=window.system).measure(sent)
        if larger.tokens > self.limit:
            return None
        return replace(
            window,
            history=larger.history,
            tokens=larger.tokens,
            estimate=larger.estimate,
            recalled=tuple(sorted(ids)),
            fixed_parts=lambda: window.fixed_parts() | {"recalled": larger.tokens - window.tokens},
        )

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
        if not (self._options.shares.recall_first and records):
            return True
        from longtalk.util.recall.terms import is_follow_up

        return is_follow_up(last_turn(records)[0].text)

    def _accounted(self, window: Window, summary: str, total: int, start: int) -> Window:
        """The window, with an account of the messages and tokens that it holds and doesn't."""
        ids = tuple([each.record.id for each in window.sent])
        absent = max(0, total - len(ids))
        stored = self.summary
        summarised = max(0, min(stored.count - sum(map(stored.covers, ids)), absent)) if summary else 0
        if self.state.lead is not None:
            ids = (self.state.lead, *ids)

        def fixed_parts() -> dict[str, int]:
            messages = (system_message(self.prompt), self._system(""), window.system)
            system, with_pins, with_summary = (self.meter.count([message]) for message in messages)
            tools = self.meter.corrected(self._tool_tokens)
            return {
                "system": system,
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
            tools=self.tools,
            start=start,
            fixed_parts=fixed_parts,
        )

    def _summary(self) -> str:
        """The summary's section of the system message."""
        shares, text = self._options.shares, self.summary.text
        if not (shares.summarises and text) or "summary" in self._workaround.without:
            return ""
        # Twice its share, so that a small correction of the count doesn't clip it differently each turn.
        section = summary_section(shortened(text, 2 * self.summary_size, self.meter))
        return section if self.meter.count_text(section) <= self.room // 2 else ""

    def _system(self, summary: str) -> SystemMessage:
        return system_message(self.prompt, self.pins, summary)

    def _cutter(self, summary: str, is_whole: bool = False) -> Cutter:
        system, most = self._system(summary), self._options.max_messages
        return Cutter(
            system, self.tools, self.meter, self.clipper, self.limit, most, is_whole, self._must_reply
        )


def system_prompt(history: History, options: Options, state: State) -> Content:
    """The prompt that was given, else the stored one, else a leading system message, else ours."""
    prompt = state.system if options.system is None else options.system
    if not prompt and state.lead and (lead := message_at(history.log, state.lead)):
        blocks = as_blocks(lead.message.content)
        # Blocks are kept for what a string can't say, such as a mark for the provider's cache.
        if any("cache_control" in block for block in blocks) and options.target.api in (
            "anthropic",
            "chat",
            "",
        ):
            return list(blocks)
        prompt = lead.whole_text
    return prompt if prompt and prompt.strip() else SYSTEM_PROMPT
