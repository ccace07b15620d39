"""What a question asks for: terms with weights, days, and what its wording says of the answer."""

import re
from dataclasses import dataclass, replace
from datetime import date

from longtalk.util.recall.blocks import checksum
from longtalk.util.recall.dates import Times, named_times
from longtalk.util.recall.passages import typed_part
from longtalk.util.recall.terms import STOP_CHARACTERS, UNSPACED, ends, is_follow_up, keywords, located_terms
from longtalk.util.recall.wording import LONG_MESSAGE, Wording, point_of, without_talk, wording_of

MOST_TERMS = 64
PREVIOUS_TURN = 2  # in a follow-up it counts as this many words at most, however long it was
BACKGROUND = 0.5  # the weight of the words around the sentence that asks
MOST_BACKGROUND = 6  # and all of them together count as this many words at most
SINGLE_CHARACTER = 0.5  # it is also in two pairs
DOUBTFUL_PAIR = 0.3  # with a particle or pronoun in it, it mostly straddles two words

_PAGE = re.compile(r"\b(?:pages? |p\. ?)(\d{1,6})\b|(\d{1,6}) ?[页頁]", re.IGNORECASE)


@dataclass(frozen=True)
class Query:
    question: str
    previous: str  # empty unless the question is a follow-up
    weights: dict[str, float]  # empty if it asks only what was said at some time
    wording: Wording
    times: Times

    @classmethod
    def of(cls, message: str, previous: str) -> "Query":
        message = ends(typed_part(message))
        point = point_of(message)
        question = message if len(message) <= LONG_MESSAGE else point
        wording = wording_of(question)
        times = named_times(question, date.today(), wording.looks_back)
        if (times.periods or times.last_time) and not keywords(without_talk(times.rest)):
            return cls(question, "", {}, wording, times)
        previous = ends(previous, each=300) if is_follow_up(message) else ""
        weights = _together(previous, PREVIOUS_TURN)
        if point != message or without_talk(point) != point:
            weights |= _together(message, MOST_BACKGROUND)
        return cls(question, previous, weights | _weights(without_talk(point)), wording, times)

    @property
    def text(self) -> str:
        """What is embedded."""
        return f"{self.previous}\n{self.question}" if self.previous else self.question

    @property
    def pages(self) -> list[int]:
        """The pages of a document that it names."""
        return [int(english or chinese) for english, chinese in _PAGE.findall(self.question)[:3]]

    def without(self, speakers: list[int]) -> "Query":
        """Speakers seldom say their own names, so a name in the question would match the wrong messages."""
        weights = {term: weight for term, weight in self.weights.items() if checksum(term) not in speakers}
        if not (speakers and weights):
            return self
        question = self.question
        for term, start, end in reversed(list(located_terms(question))):
            if checksum(term) in speakers:
                question = question[:start] + re.sub(r"^['’]s\b", "", question[end:])
        return replace(self, question=question, weights=weights)


def term_weight(term: str) -> float:
    if not UNSPACED.match(term):
        return 1
    if len(term) == 1:
        return SINGLE_CHARACTER
    return 1 if STOP_CHARACTERS.isdisjoint(term) else DOUBTFUL_PAIR


def _weights(text: str) -> dict[str, float]:
    terms = keywords(text)
    if len(terms) > MOST_TERMS:
        terms = terms[: MOST_TERMS // 2] + terms[-MOST_TERMS // 2 :]
    return {term: term_weight(term) for term in terms}


def _together(text: str, most: float) -> dict[str, float]:
    """The terms of a text that only surrounds the question, weighing `most` in all or less."""
    weights = _weights(text)
    share = min(most / (sum(weights.values()) or 1), BACKGROUND)
    return {term: weight * share for term, weight in weights.items()}
