"""A user's facts: listing, adding and deleting them."""

import builtins
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from longtalk.util._base import sync
from longtalk.util.errors import BudgetError, UsageError
from longtalk.util.facts.standing import Entry, Fact, Known, Source, entries_of, gist, known_of
from longtalk.util.llm.estimate import estimate_text
from longtalk.util.log.erasing import finish_erasures
from longtalk.util.log.protocol import Backend
from longtalk.util.log.reading import message_at
from longtalk.util.log.records import Record, now
from longtalk.util.log.turn_lock import between_turns

if TYPE_CHECKING:
    from longtalk.util.history.history import History

MOST_TOKENS = 450  # of the list; with its heading, about 500
MOST_TOKENS_EACH = 150


class Facts:
    """What is known of one user, in their own words. It is `store.facts`.

        fact = store.user("ann").facts.add("No peanuts.")

    Under `scope="user"`, every request holds the whole list, so the list has a limit: about 500 tokens.
    A fact that came from a message stands for as long as that message does.

    Args:
        backend: The user's. `Store.facts` gives it.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def list(self) -> builtins.list[Fact]:
        """Return the facts that stand, oldest first."""
        return self._known().facts

    def add(self, text: str, replaces: int | None = None) -> Fact:
        """Save a fact, and return it. If the list is full, this raises BudgetError and drops nothing.

        Args:
            text: A sentence or two.
            replaces: The id of the fact that this one corrects.
        """
        return self.save(text, None, replaces)

    def delete(self, id: int) -> Fact:
        """Erase a fact, and return it. The message that said it stays, but is never recalled again.

        Args:
            id: The fact's `id`.
        """
        log = self._log()
        with between_turns(log.log):
            fact = self._with_id(id)
            entries = self._known().saying(fact.text)
            # These entries say so first. They outlast the text, and keep what it replaced from returning.
            self._append(log, "", [entry.fact.source for entry in entries], entries)
            for entry in entries:
                log.erase(entry.fact.id)
        return fact

    async def alist(self) -> builtins.list[Fact]:
        """`list`, for asyncio."""
        return await sync.call(self.list)

    async def aadd(self, text: str, replaces: int | None = None) -> Fact:
        """`add`, for asyncio."""
        return await sync.call(self.add, text, replaces)

    async def adelete(self, id: int) -> Fact:
        """`delete`, for asyncio."""
        return await sync.call(self.delete, id)

    # The rest serves the library.

    def save(self, text: str, source: Source | None, replaces: int | None) -> Fact:
        """`add`, for what a message said. The fact and what it replaces are one record, so one write."""
        text = _checked(text)
        log = self._log()
        with between_turns(log.log):
            known = self._known()
            old = [] if replaces is None else known.saying(self._with_id(replaces).text)
            session = source and source[0]
            twins = [entry for entry in known.saying(text) if entry.fact.session_id == session]
            if twins and all(entry in twins for entry in old):
                return twins[0].fact
            gone = {gist(text), *(gist(entry.fact.text) for entry in old)}
            others = [fact for fact in known.facts if gist(fact.text) not in gone]
            if estimate_text(listed([*others, Fact(99, text, now())])) > MOST_TOKENS:
                raise BudgetError(
                    f"The memory is full, with {len(known.facts)} facts. "
                    "Remove one (/memories lists them), or let this one replace it."
                )
            self._append(log, text, [source], old + twins)
            record = next(log.backwards())
            return Fact(record.id, text, record.time, *source or ())

    def move(self, history: "History", places: Mapping[str | None, int]) -> None:
        """Point facts at the new records of their messages. `places` gives those by LangChain's id."""
        moves = {}
        for fact, _ in entries_of(self._backend):
            if fact.session_id == history.session_id and fact.message_id:
                source = message_at(history.log, fact.message_id)
                if source and (place := places.get(source.message_id, source.id)) != source.id:
                    moves[fact.id] = place
        if moves:
            history.mark_remembered(*moves.values())
            self._log().change_messages(moves, lambda record: _naming(record, moves[record.id]))

    def named(self, name: str) -> int:
        """The id of the fact that a model means, by its number or by its words."""
        facts, name = self.list(), gist(name.strip("[]# "))
        found = [fact for fact in facts if str(fact.id) == name]
        found = found or [fact for fact in facts if not name.isdecimal() and name in gist(fact.text)]
        if len(found) != 1:
            # The error is stored as a tool's result, where a fact's words would outlive the fact.
            numbers = ", ".join(str(fact.id) for fact in facts) or "none"
            raise UsageError(f"Give the number of the fact to replace. The numbers are: {numbers}.")
        return found[0].id

    def _known(self) -> Known:
        finish_erasures(self._backend)
        return known_of(self._backend)

    def _with_id(self, id: int) -> Fact:
        for entry in self._known().standing:
            if str(entry.fact.id) == str(id):  # a web route gives it as text
                return entry.fact
        raise UsageError(f"There is no fact {id!r:.40}. List the facts to see their ids.")

    def _log(self) -> "History":
        from longtalk.util.history.history import History  # a listing needs no LangChain

        return History(self._backend.facts_log())

    def _append(
        self, log: "History", text: str, sources: Iterable[Source | None], old: Sequence[Entry]
    ) -> None:
        from langchain_core.messages import HumanMessage

        # What the old ones replaced is named too, so that it stays replaced if they are erased.
        replaces = sorted({each for entry in old for each in (entry.fact.id, *entry.replaces)})
        names = (source or (None, None) for source in sources)
        links = (
            {"session_id": session, "message_id": message, "replaces": replaces} for session, message in names
        )
        log.append([HumanMessage(text, additional_kwargs=each) for each in links])


def listed(facts: Iterable[Fact]) -> str:
    """The facts as a model reads them."""
    return "\n".join(f"[{fact.id}] {fact.time[:10]} {fact.text}" for fact in facts)


def _naming(fact: Record, message_id: int) -> Record:
    data = fact.form["data"]
    links = data["additional_kwargs"] | {"message_id": message_id}
    return replace(fact, form=fact.form | {"data": data | {"additional_kwargs": links}})


def _checked(text: str) -> str:
    if not isinstance(text, str) or not (text := " ".join(text.split())):
        raise UsageError("There is nothing to remember. Give the fact as text.")
    if (tokens := estimate_text(text)) > MOST_TOKENS_EACH:
        raise BudgetError(
            f"That has {tokens:,} tokens, and a fact may have {MOST_TOKENS_EACH}. Say it more briefly."
        )
    return text
