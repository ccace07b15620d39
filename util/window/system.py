"""What goes into the system message of one session's requests."""

from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.messages import SystemMessage

from longtalk.util.facts.sentences import asked_to_remember, typed_text
from longtalk.util.facts.standing import Fact, known_of
from longtalk.util.history.history import History
from longtalk.util.log.reading import message_at
from longtalk.util.log.records import text_of
from longtalk.util.log.state import State
from longtalk.util.window.blocks import Content, as_blocks
from longtalk.util.window.clip import Shown
from longtalk.util.window.clock import clock_section, time_notes
from longtalk.util.window.context import filled
from longtalk.util.window.options import Options
from longtalk.util.window.prompt import SYSTEM_PROMPT, facts_section, pins_section, system_message

# Without it, a small model says that it can't remember, and a large one saves the fact again.
SAVED_NOTE = "(You have saved the following to your memory. Say that you will remember it.)"


@dataclass(frozen=True)
class SystemParts:
    """What a request says beside its messages. What changes least comes first, for providers' caches."""

    prompt: Content
    pins: str = ""
    facts: Sequence[Fact] = ()
    summary: str = ""
    has_clock: bool = False
    session_id: str = ""

    def message(self, sent: Sequence[Shown] = ()) -> SystemMessage:
        """The system message that goes before these messages."""
        return system_message(self.prompt, self.sections(sent))

    def sections(self, sent: Sequence[Shown]) -> str:
        """All of it that follows the prompt."""
        facts = facts_section(self._facts_not_among(sent)) if self.facts else ""
        clock = clock_section(sent[0].record if sent else None) if self.has_clock else ""
        return "\n\n".join(filter(None, (self.pins, facts, self.summary, clock)))

    def notes(self, sent: Sequence[Shown]) -> list[str]:
        """For each message, what goes before its text."""
        records = [each.record for each in sent]
        notes = time_notes(records) if self.has_clock else [""] * len(records)
        own = self._own_sources()
        for index, record in enumerate(records):
            if record.id in own and asked_to_remember(typed_text(record.inline)):
                notes[index] = f"{notes[index]} {SAVED_NOTE}".lstrip()
        return notes

    def _own_sources(self) -> set[int | None]:
        return {fact.message_id for fact in self.facts if fact.session_id == self.session_id}

    def _facts_not_among(self, sent: Sequence[Shown]) -> list[Fact]:
        """To list a fact whose own message is sent would only change the prompt's beginning."""
        own = self._own_sources()
        said = {
            each.record.id: " ".join(text_of(each.message.content).split())
            for each in sent
            if each.record.id in own
        }
        return [
            fact
            for fact in self.facts
            if fact.session_id != self.session_id or fact.text not in said.get(fact.message_id or 0, "")
        ]


def system_parts(history: History, options: Options, state: State) -> SystemParts:
    return SystemParts(
        prompt=system_prompt(history, options, state),
        pins=pins_section([*options.shared_pins, *state.pins]),
        facts=known_of(history.log.backend).facts if options.scope == "user" else (),
        has_clock=options.has_clock,
        session_id=history.session_id,
    )


def system_prompt(history: History, options: Options, state: State, context: str = "") -> Content:
    """The prompt that was given, else the stored one, else a leading system message, else ours."""
    if options.system_blocks:
        return list(options.system_blocks)
    prompt = state.system if options.system is None else options.system
    if not isinstance(prompt, str | None):
        prompt = filled(prompt, options.variables, context)
    if not prompt and state.lead and (lead := message_at(history.log, state.lead)):
        blocks = as_blocks(lead.message.content)
        # Blocks are kept for what a string can't say, such as a mark for the provider's cache.
        is_marked = any("cache_control" in block for block in blocks)
        if is_marked and options.target.api in ("anthropic", "chat", ""):
            return list(blocks)
        prompt = lead.whole_text
    return prompt if prompt and prompt.strip() else SYSTEM_PROMPT
