"""What a question asks for: terms with weights, and perhaps a speaker."""

import re
from dataclasses import dataclass

from util.recall.index import checksum
from util.recall.terms import UNSPACED, ends, is_follow_up, keywords, located_terms

MOST_TERMS = 64
PREVIOUS_TURN = 0.5  # the weight of its terms in a follow-up
SINGLE_CHARACTER = 0.5  # it is also in two pairs

# "You said" asks for the assistant's words; "can you" doesn't.
_ADDRESSES_ASSISTANT = re.compile(
    r"(?<!can )(?<!could )(?<!would )(?<!will )(?<!do )(?<!thank )\byour?\b|[你您](?![能可好知还记])|あなた",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Query:
    question: str
    previous: str  # empty unless the question is a follow-up
    weights: dict[str, float]

    @classmethod
    def of(cls, question: str, previous: str) -> "Query":
        question = ends(question)
        previous = ends(previous, each=300) if is_follow_up(question) else ""
        return cls(question, previous, _weights(previous, PREVIOUS_TURN) | _weights(question, 1))

    @property
    def text(self) -> str:
        return f"{self.previous}\n{self.question}" if self.previous else self.question

    @property
    def addresses_assistant(self) -> bool:
        return _ADDRESSES_ASSISTANT.search(self.question) is not None

    def without(self, speakers: list[int]) -> "Query":
        """Speakers seldom say their own names, so a name in the question would match the wrong messages."""
        weights = {term: weight for term, weight in self.weights.items() if checksum(term) not in speakers}
        if not weights:
            return self
        question = self.question
        for term, start, end in reversed(list(located_terms(question))):
            if checksum(term) in speakers:
                question = question[:start] + re.sub(r"^['’]s\b", "", question[end:])
        return Query(question, self.previous, weights)


def _weights(text: str, weight: float) -> dict[str, float]:
    terms = keywords(text)
    if len(terms) > MOST_TERMS:
        terms = terms[: MOST_TERMS // 2] + terms[-MOST_TERMS // 2 :]
    return {
        term: weight * (SINGLE_CHARACTER if len(term) == 1 and UNSPACED.match(term) else 1) for term in terms
    }
