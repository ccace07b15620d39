"""From a session's head and tail to the window: which messages, in which form, under which system message."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from langchain_core.messages import SystemMessage

from longtalk.util.errors import BudgetError
from longtalk.util.history.entry import Entry
from longtalk.util.log.state import Cut, Head
from longtalk.util.window.adapt import encodable, joined
from longtalk.util.window.clip import Shown, shortened
from longtalk.util.window.cut import Cutter, Fit, last_turn, question_index
from longtalk.util.window.options import Rules
from longtalk.util.window.prompt import pins_section, summary_section
from longtalk.util.window.tokens import Meter
from longtalk.util.window.window import Window

# While reading backwards, the size so far is checked once in this many messages.
_BATCH = 32
# A stored start bounds the reading, unless more than this many messages were added with no turn.
_TRUSTED = 512


@dataclass
class Plan:
    """A window before recall."""

    cutter: Cutter
    fit: Fit
    cut: Cut
    summary: str  # the section in the system message
    absent: int  # visible messages that are not in the window

    @property
    def turn(self) -> list[Shown]:
        return self.fit.shown[question_index(self.fit.shown) :]

    @property
    def start(self) -> int:
        return self.fit.start

    @property
    def free(self) -> int:
        return self.cutter.limit - self.cutter.size(self.fit)

    def has_room_for(self, excerpts: str) -> bool:
        return self.cutter.size(self.quoting(excerpts)) <= self.cutter.limit

    def quoting(self, excerpts: str) -> Fit:
        """The request with `excerpts` before the question, where they leave the cached beginning alone."""
        shown = list(self.fit.shown)
        index = len(shown) - len(self.turn)
        entry, question, *_ = shown[index]
        content = joined(encodable(excerpts), question.content)
        shown[index] = self.cutter.clipper.show_as(entry, question.model_copy(update={"content": content}))
        return self.cutter.measure(shown)


class Planner:
    """Plans windows for one state of a session."""

    def __init__(self, rules: Rules, head: Head, prompt: str) -> None:
        self.rules, self.head, self.prompt = rules, head, prompt
        self.pins = pins_section([*rules.shared_pins, *head.state.pins])
        meter = Meter(rules.token_counter, head.usage.scale)
        self.limit = meter.usable(rules.budget)
        self.tool_tokens = meter.raw([_system_message(rules.tools)]) if rules.tools else 0
        fixed = meter.raw([self._system("")]) + self.tool_tokens
        # A correction that left no room would stand for ever, as no further reply could correct it.
        self.meter = (
            meter if meter.corrected(fixed) < self.limit * 0.9 else replace(meter, scale=min(meter.scale, 1))
        )
        self.room = self.limit - self.meter.corrected(fixed)
        if self.room < 1:
            parts = {"the system prompt": True, "the pinned facts": self.pins, "the tools": rules.tools}
            given = [name for name in parts if parts[name]]
            raise BudgetError(
                f"The budget of {rules.budget:,} tokens can't hold {' and '.join(given)} "
                f"({self.meter.corrected(fixed):,} tokens) and a question. Raise the budget, or shorten them."
            )
        # Under other limits the window starts afresh: a larger one may hold older messages again.
        self.cut = head.cut if head.cut.limits == rules.limits else Cut()

    def wanted(self) -> Callable[[Entry], bool]:
        """For reading backwards: true back to the window's start, or until no more could possibly fit."""
        batch: list[Entry] = []
        tokens, asked, start = 0, False, self.cut.start
        due = _TRUSTED if start else _BATCH

        def wanted(entry: Entry) -> bool:
            nonlocal tokens, asked, due
            if entry.id < start or (asked and tokens > self.limit):
                return False
            asked = asked or entry.role == "human"
            batch.append(entry)
            if len(batch) == due:
                due = _BATCH
                tokens += self.meter.count([self.rules.clipper.show(each, True).message for each in batch])
                batch.clear()
            return True

        return wanted

    def plan(self, tail: Sequence[Entry], keeps_previous: Callable[[Entry], bool]) -> Plan:
        view, cut = self.head.view, self.cut
        entries = [entry for entry in tail if entry.id != view.lead]
        total = view.total - (view.lead is not None)
        whole = len(entries) >= total
        if view.withheld:
            entries = [entry for entry in entries if not view.withholds(entry.id)]

        if whole:
            # While all fits, the request is the system prompt and the history, with nothing added.
            summary = "" if self.head.summary.count else self._summary()
            cutter = self._cutter(summary)
            if fit := cutter.hold(entries, cut.shrunk, self.limit):
                return self._plan(cutter, fit, 0, summary, total)

        summary = self._summary()
        cutter = self._cutter(summary)
        allowance = self.limit - self.rules.strategy.recall_tokens(self.room)
        fit = None if whole else cutter.hold(entries, cut.shrunk, allowance)
        fit = fit or cutter.jump(entries, cut.shrunk, allowance, keeps_previous(last_turn(entries)[0]))
        return self._plan(cutter, fit, fit.start or cut.start, summary, total)

    def recall_tokens(self, plan: Plan) -> int:
        strategy = self.rules.strategy
        most = strategy.largest_recall if strategy.recall_first else strategy.recall_tokens(self.room)
        return min(plan.free, most) if plan.absent and plan.turn else 0

    def window(self, plan: Plan, fit: Fit, recalled: tuple[int, ...] = ()) -> Window:
        """The window that sends `fit`, which is the plan's own or that with excerpts."""
        summary, cutter = self.head.summary, plan.cutter
        ids = tuple([each.entry.id for each in fit.shown])
        summarised = summary.count - sum(map(summary.covers, ids)) if plan.summary else 0
        summarised = max(0, min(summarised, plan.absent))

        def measure_parts() -> dict[str, int]:
            system, with_pins, with_summary = (
                self.meter.count([message])
                for message in (_system_message(self.prompt), self._system(""), cutter.system)
            )
            return {
                "system": system,
                "pins": with_pins - system,
                "summary": with_summary - with_pins,
                "recalled": cutter.size(fit) - cutter.size(plan.fit),
                "tools": self.meter.corrected(self.tool_tokens),
            }

        lead = () if self.head.view.lead is None else (self.head.view.lead,)
        return Window(
            system=cutter.system,
            history=fit.history,
            tokens=cutter.size(fit),
            budget=self.rules.budget,
            shown=len(lead + ids),
            summarised=summarised,
            left_out=plan.absent - summarised,
            ids=lead + ids,
            recalled=recalled,
            _measure_parts=measure_parts,
        )

    def _plan(self, cutter: Cutter, fit: Fit, start: int, summary: str, total: int) -> Plan:
        cut = Cut(start, fit.shrunk_below, self.rules.limits) if start or fit.shrunk_below else Cut()
        return Plan(cutter, fit, cut, summary, max(0, total - len(fit.shown)))

    def _summary(self) -> str:
        if not (self.rules.strategy.summarises and self.head.summary.text):
            return ""
        # Twice its share, so that a small correction of the count doesn't clip it differently each turn.
        most = 2 * self.rules.strategy.summary_tokens(self.room)
        section = summary_section(shortened(self.head.summary.text, most, self.meter))
        return section if self.meter.count_text(section) <= self.room // 2 else ""

    def _system(self, summary: str) -> SystemMessage:
        return _system_message(self.prompt, self.pins, summary)

    def _cutter(self, summary: str) -> Cutter:
        system = self._system(summary)
        return Cutter(
            system, self.tool_tokens, self.meter, self.rules.clipper, self.limit, self.rules.max_messages
        )


@lru_cache(maxsize=64)
def _system_message(*sections: str) -> SystemMessage:
    return SystemMessage(encodable("\n\n".join(filter(None, sections))))
