"""The head: all that a turn needs to know about a session beside its latest messages.

Every record that is not a message carries the whole head, so the tail of a log is enough to find it.
"""

from dataclasses import dataclass, field
from typing import Any, TypeVar, get_args, get_origin

# Record ids from the first up to, but without, the second.
Span = tuple[int, int]
Part = TypeVar("Part")


@dataclass(frozen=True)
class State:
    """What the user set. It survives undo and /clear."""

    system: str | None = None
    title: str | None = None
    pins: tuple[str, ...] = ()
    origin: str | None = None  # the import or the endpoint that the session began with


@dataclass(frozen=True)
class View:
    """Which messages are visible. Undone ones are named by their `hide` record instead."""

    floor: int = 0  # messages below this id were cleared or trimmed away
    cleared: bool = False  # a /clear set the floor, so undo may lower it again
    lead: int | None = None  # the leading system message, which stays whatever the floor
    counts: dict[str, int] = field(default_factory=dict)  # by role
    opening: str = ""  # how the first question begins: the title, until there is one
    withheld: tuple[Span, ...] = ()  # turns that a provider refused: kept, but never sent

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    def withholds(self, record_id: int) -> bool:
        return within(self.withheld, record_id)


@dataclass(frozen=True)
class Cut:
    """Where the window starts, and the limits under which that was decided."""

    start: int = 0
    shrunk: int = 0  # large messages below this id are sent in their short form
    limits: str = ""


@dataclass(frozen=True)
class Summary:
    """What stands in for the messages below the id `end`, apart from the `backlog`."""

    text: str = ""
    end: int = 0
    count: int = 0
    backlog: tuple[Span, ...] = ()

    def covers(self, record_id: int) -> bool:
        return record_id < self.end and not within(self.backlog, record_id)


@dataclass(frozen=True)
class Usage:
    """Tokens spent, as providers reported them. Hiding a message doesn't refund it."""

    input: int = 0
    output: int = 0
    cached: int = 0
    summary_input: int = 0
    summary_output: int = 0
    scale: float = 1.0  # reported tokens for each one estimated, in the latest request


@dataclass(frozen=True)
class Head:
    state: State = field(default_factory=State)
    view: View = field(default_factory=View)
    cut: Cut = field(default_factory=Cut)
    summary: Summary = field(default_factory=Summary)
    usage: Usage = field(default_factory=Usage)

    @property
    def title(self) -> str:
        return self.state.title or self.view.opening

    def to_json(self) -> dict[str, Any]:
        return {name: vars(part) for name, part in vars(self).items()}

    @classmethod
    def from_json(cls, parts: dict[str, Any]) -> "Head":
        """Raises KeyError, TypeError or ValueError on anything that `to_json` can't have written."""
        return cls(**{name: _read_part(kind, parts[name]) for name, kind in cls.__annotations__.items()})


def within(spans: tuple[Span, ...], record_id: int) -> bool:
    return any(first <= record_id < end for first, end in spans)


def _read_part(kind: type[Part], values: dict[str, Any]) -> Part:
    """Passes over unknown fields: to take a marker for damaged would bring back what it hides."""
    types = kind.__annotations__
    return kind(
        **{name: _checked(types[name], value) for name, value in dict(values).items() if name in types}
    )


def _checked(kind: Any, value: Any) -> Any:
    if type(value) is kind:
        return value
    if isinstance(value, list) and get_origin(kind) is tuple:
        items = get_args(kind)
        items = items[:1] * len(value) if items[-1] is ... else items
        return tuple(_checked(*pair) for pair in zip(items, value, strict=True))
    if isinstance(value, dict) and get_origin(kind) is dict:
        return {name: _checked(int, count) for name, count in value.items()}
    if not isinstance(value, (int, float) if kind is float else kind):
        raise TypeError(f"{value!r} is not {kind}")
    return value
