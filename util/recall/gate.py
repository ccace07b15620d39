"""How much recall a message gets: none, a little, or all the room.

A logistic model estimates the chance that the message needs memory, from its wording and from the strength
of its best match. A miss costs more than a needless excerpt, so the thresholds are low.
"""

import math

from longtalk.util.recall.matching import Matching
from longtalk.util.recall.signals import BRIEF_TOKENS
from longtalk.util.recall.traits import Trait
from longtalk.util.recall.weights import GATE

LEAST_COVERAGE = 0.15  # something is relevant if a passage has this share of the question's terms, by weight
LEAST_MEANING = 0.25  # or is this much of the way from the usual similarity to identity
LEAST_PERSONAL_MEANING = 0.1  # "What is my job?" is only so near to "I work as a nurse"
SHORT_HISTORY = 200  # passages
TELLING_COVERAGE = 0.3  # of a brief statement by the user
UNLIKELY, LIKELY, SURE = 0.1, 0.3, 0.7
LITTLE_TOKENS = 300


def chance_of_need(matching: Matching) -> float:
    """From 0, where nothing in the history bears on the message, to 1."""
    query, coverage = matching.query, matching.words.coverage
    is_dated = matching.dated[0].any()
    if is_dated and not query.weights:
        return 1
    # A question about a document has the wording of one that needs no memory.
    if any(coverage[matching.passages_of(each)].max() >= LEAST_COVERAGE for each in matching.clipped):
        return 1
    wording = query.wording
    least_meaning = LEAST_PERSONAL_MEANING if wording.own or wording.first_person else LEAST_MEANING
    is_relevant = is_dated or coverage.max() >= LEAST_COVERAGE or matching.nearest >= least_meaning
    if not (is_relevant or (wording.wants_advice and matching.has(Trait.PREFERS)[matching.is_user].any())):
        return 0
    weights = GATE["words" if matching.meaning is None else "meaning"]
    chance = 1 / (1 + math.exp(-sum(weights[name] * value for name, value in gate_signals(matching).items())))
    return UNLIKELY if chance < UNLIKELY and not wording.task and _is_no_accident(matching) else chance


def _is_no_accident(matching: Matching) -> bool:
    """The weights come from long histories, where anything matches something. These matches mean more."""
    if len(matching.corpus) <= SHORT_HISTORY:
        return True
    statements = matching.is_user & ~matching.has(Trait.ASKS) & (matching.sizes <= BRIEF_TOKENS)
    coverage = matching.corpus.best_of_messages(matching.words.coverage)
    return bool((coverage[statements] >= TELLING_COVERAGE).any())


def gate_signals(matching: Matching) -> dict[str, float]:
    wording = matching.query.wording
    signals = {
        "bias": 1,
        "own": wording.own or bool(matching.named),
        "first_person": wording.first_person,
        "definite": wording.definite,
        "looks_back": wording.looks_back,
        "wants_advice": wording.wants_advice,
        "to_assistant": wording.to_assistant,
        "task": wording.task,
        "dated": bool(matching.dated[0].any()),
        "coverage": min(float(matching.words.coverage.max()), 1),
        "strength": math.log1p(matching.words.strength),
    }
    return signals if matching.meaning is None else signals | {"nearest": matching.nearest}


def allowed_tokens(chance: float, usual: int, most: int) -> int:
    """`usual` is recall's share of the room, and `most` what it may take when it is sure."""
    if chance < LIKELY:
        return 0 if chance < UNLIKELY else min(usual, LITTLE_TOKENS)
    return usual if chance < SURE else most
