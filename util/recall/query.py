"""What a question asks for: terms with weights, and perhaps a speaker."""

import re
from dataclasses import dataclass

from longtalk.util.recall.blocks import checksum
from longtalk.util.recall.terms import STOP_CHARACTERS, UNSPACED, ends, is_follow_up, keywords, located_terms

MOST_TERMS = 64
PREVIOUS_TURN = 2  # in a follow-up it counts as this many words at most, however long it was
SINGLE_CHARACTER = 0.5  # it is also in two pairs
DOUBTFUL_PAIR = 0.3  # with a particle or pronoun in it, it mostly straddles two words

# "You said" asks for the assistant's words; "can you" doesn't.
_ADDRESSES_ASSISTANT = re.compile(
    r"(?<!can )(?<!could )(?<!would )(?<!will )(?<!do )(?<!thank )\byour?\b|[你您](?![能可好知还记])|あなた",
    re.IGNORECASE,
)
_PLEASANTRY = re.compile(
    r"\W*(hi|hello|hey|thanks|thank you|bye|你好|您好|谢谢你?|多谢|再见|こんにちは|ありがとう)\W*",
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
        previous = (
            ends(previous, each=300) if is_follow_up(question) and not _PLEASANTRY.fullmatch(question) else ""
        )
        context = _weights(previous)
        share = PREVIOUS_TURN / max(sum(context.values()), 2 * PREVIOUS_TURN)
        weights = {term: weight * share for term, weight in context.items()} | _weights(question)
        return cls(question, previous, weights)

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


def _weights(text: str) -> dict[str, float]:
    terms = keywords(text)
    if len(terms) > MOST_TERMS:
        terms = terms[: MOST_TERMS // 2] + terms[-MOST_TERMS // 2 :]
    return {term: _weight(term) for term in terms}


def _weight(term: str) -> float:
    if not UNSPACED.match(term):
        return 1
    if len(term) == 1:
        return SINGLE_CHARACTER
    return 1 if STOP_CHARACTERS.isdisjoint(term) else DOUBTFUL_PAIR
