"""What goes into the system message of one session's requests."""

from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.messages import SystemMessage

from longtalk.util.facts.standing import Fact, known_of
from longtalk.util.history.history import History
from longtalk.util.log.reading import message_at
from longtalk.util.log.records import text_of
from longtalk.util.log.state import State
from longtalk.util.window.blocks import Content, as_blocks
from longtalk.util.window.clip import Shown
from longtalk.util.window.clock import CLOCK_SECTION
from longtalk.util.window.context import filled
from longtalk.util.window.options import Options
from longtalk.util.window.prompt import SYSTEM_PROMPT, facts_section, pins_section, system_message


@dataclass(frozen=True)
class SystemParts:
    """All of the system message but the summary. What changes least comes first, for providers' caches."""

    prompt: Content
    clock: str = ""
    pins: str = ""
    facts: Sequence[Fact] = ()

    def message(self, summary: str = "") -> SystemMessage:
        return system_message(self.prompt, self.sections(summary))

    def sections(self, summary: str) -> str:
        """What follows the prompt."""
        facts = facts_section(self.facts) if self.facts else ""
        return "\n\n".join(filter(None, (self.clock, self.pins, facts, summary)))


def system_parts(history: History, options: Options, state: State) -> SystemParts:
    return SystemParts(
        system_prompt(history, options, state),
        CLOCK_SECTION if options.has_clock else "",
        pins_section([*options.shared_pins, *state.pins]),
        known_of(history.log.backend).facts if options.scope == "user" else (),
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


def facts_not_among(sent: Sequence[Shown], facts: Sequence[Fact], session_id: str) -> list[Fact]:
    """The facts whose own message isn't sent. To list the others would only change the prompt's beginning."""
    own = {fact.message_id: "" for fact in facts if fact.session_id == session_id}
    for each in sent if own else ():
        if each.record.id in own:
            own[each.record.id] = " ".join(text_of(each.message.content).split())
    return [fact for fact in facts if fact.session_id != session_id or fact.text not in own[fact.message_id]]
