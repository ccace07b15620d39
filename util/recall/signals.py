"""The messages that are worth scoring for a question, and the signals by which they are scored."""

from functools import partial

import numpy as np

from longtalk.util.recall.bm25 import BM25, rarity
from longtalk.util.recall.corpus import Flags, Floats, Integers
from longtalk.util.recall.matching import Matching, scaled
from longtalk.util.recall.query import term_weight
from longtalk.util.recall.terms import ends, keywords
from longtalk.util.recall.traits import Trait

SEEDS, SEED_REACH = 120, 4  # only the best matches and their neighbours are scored in full
OTHERS = 60  # and this many of each other kind: the second hop's, news and tastes
NEARBY, TOPIC = 2, 8
HOP_FROM, HOP_TERMS = 2, 8  # the second hop looks for so many rare terms of so many of the best matches
HOP_TRIES = 24  # terms whose rarity is looked up
WEAKEST_HOP = 1.0  # a BM25 below this, from common words alone, is not scaled up
BRIEF_TOKENS = 60
SIZE_PRIOR = 10  # tokens added to each size, or "Yes!" would be the best buy
PASSAGES_TOKENS = 400  # about what is quoted of a message that can't come whole

RELEVANCE = ("match", "meaning", "nearby", "topic", "hop", "date", "after", "taste", "news")
"""The signals that tie a message to the question. The others only say what kind of message it is."""


def signals_of(matching: Matching, room: int) -> tuple[Integers, dict[str, Floats | Flags]]:
    """Return messages, and each signal's value for each. docs/recall.md has a table of the signals."""
    corpus, wording, match = matching.corpus, matching.query.wording, matching.messages
    asks, is_speaker, (dated, after) = matching.has(Trait.ASKS), matching.is_speaker, matching.dated
    is_present = not (wording.looks_back or wording.wants_advice)
    about_now = (wording.own or wording.first_person) and is_present

    is_match = match > 0
    found = np.flatnonzero(is_match)
    promise = match[found] * np.where(is_speaker[found], 1, 0.6) * np.where(asks[found], 0.7, 1)
    leads = _best(matching, found, promise, HOP_FROM)
    hop = _second_hop(matching, leads)
    is_brief = matching.is_user & (matching.sizes <= BRIEF_TOKENS)
    taste = matching.is_user & matching.has(Trait.PREFERS) & wording.wants_advice
    news = is_brief & ~asks & matching.has(Trait.CHANGES) & (about_now or (wording.definite and is_present))
    news &= matching.minutes >= matching.minutes[leads].min(initial=2**32)

    is_timely = dated | after
    found = np.flatnonzero(is_match | is_timely)
    seeds = _best(matching, found, match[found] + is_timely[found] + is_speaker[found] / 4, SEEDS)
    reached = (seeds[:, None] + np.arange(-SEED_REACH, SEED_REACH + 1)).clip(0, len(match) - 1)
    hopped, changes, likings = map(np.flatnonzero, (hop > 0, news, taste & is_brief))
    others = (
        _best(matching, hopped, hop[hopped], OTHERS),
        _best(matching, changes, 1 / (matching.sizes[changes] + 1), OTHERS),
        _best(matching, likings, 1 + match[likings], OTHERS),
    )
    chosen = np.unique(np.concatenate([reached.ravel(), *others]))
    if not len(chosen):
        return chosen, {}

    following = matching.sitting_starts.searchsorted(chosen, "right")
    first, end = matching.sitting_starts[following - 1], matching.sitting_starts[following]

    def around(reach: int) -> Floats:
        starts, stops = np.maximum(chosen - reach, first), np.minimum(chosen + reach + 1, end)
        return scaled(matching.words.of_spans(corpus.starts[starts], corpus.starts[stops]))

    sizes = np.where(matching.sizes[chosen] > room, min(PASSAGES_TOKENS, room), matching.sizes[chosen])
    speaker, states = is_speaker[chosen], ~asks[chosen]
    usual = float(np.median(sizes[speaker] if speaker.any() else sizes))
    told = (matching.is_user[chosen] & states) / (1 + (sizes / (BRIEF_TOKENS / 2)) ** 4)
    signals: dict[str, Floats | Flags] = {
        "match": corpus.best_of_messages(matching.by_words)[chosen],
        "coverage": corpus.best_of_messages(matching.words.coverage)[chosen].clip(max=1),
        "foremost": np.maximum(_foremost(match[chosen] * speaker), _foremost(hop[chosen] * speaker) / 2),
        "nearby": around(NEARBY),
        "topic": around(TOPIC),
        "answer": match[chosen - 1] * (asks[chosen - 1] & (chosen > first)),
        "hop": hop[chosen],
        "speaker": speaker,
        "addressed": match[chosen]
        * ~matching.is_user[chosen]
        * (wording.to_assistant and not matching.named),
        "unrivalled": (match[chosen] - (match * is_speaker).max()).clip(min=0) * (not wording.to_assistant),
        "date": dated[chosen],
        "after": after[chosen],
        "number": matching.has(Trait.COUNTED, chosen) & wording.wants_number,
        "taste": taste[chosen],
        "news": news[chosen],
        "brief": told * (about_now or wording.wants_advice),
        "statement": states,
        "early": 2 / (2 + chosen - first),
        "size": np.log(sizes + SIZE_PRIOR),
        "small": np.log((usual / sizes.clip(min=1)).clip(min=1)),
    }
    if matching.meaning is not None:
        signals["meaning"] = corpus.best_of_messages(matching.meaning)[chosen]
    return chosen, signals


def once_each(matching: Matching, messages: Integers) -> Integers:
    """The places in `messages` of those that no earlier one repeats."""
    corpus = matching.corpus
    prints = partial(corpus.of_passages, "fingerprint")
    first, end = corpus.starts[messages], corpus.starts[messages + 1]
    keys = prints(first) << 30 ^ prints(end - 1) << 12 ^ corpus.of_messages("speaker", messages)
    for place in np.flatnonzero(end - first > 2).tolist():
        keys[place] += prints(slice(first[place], end[place])).sum()
    return np.sort(np.unique(keys * 2 + matching.is_user[messages], return_index=True)[1])


def _best(matching: Matching, found: Integers, promise: Floats, count: int) -> Integers:
    """The most promising of `found`, best first and of equals the later. Repeats can't crowd others out."""
    pool = 4 * count
    if not len(found):
        return found
    while True:
        least = np.partition(promise, -pool)[-pool] if len(found) > pool else 0
        places = np.flatnonzero(promise >= least)
        best = found[places[np.argsort(promise[places], kind="stable")[::-1][:pool]]]
        best = best[once_each(matching, best)]
        if len(best) >= count or len(found) <= pool:
            return best[:count]
        pool *= 8


def _foremost(values: Floats) -> Floats:
    """A score for each message's place among the matches: 1 for the first, and a half for the fourth."""
    places = np.sort(-values).searchsorted(-values)
    return np.asarray((values > 0) / (1 + places / 3))


def _second_hop(matching: Matching, leads: Integers) -> Floats:
    """How each message matches the rare terms of the best matches: the name of "my dentist", say."""
    corpus, weights = matching.corpus, dict[str, float]()
    parts = [matching.passages_of(lead) for lead in leads]
    positions = [part.start + int(matching.passages[part].argmax()) for part in parts]
    for lead, text in zip(leads, corpus.texts(positions), strict=True):
        terms = [term for term in keywords(ends(text, each=200)) if term not in matching.query.weights]
        # Long terms tend to be the rare ones.
        terms = sorted(terms, key=lambda term: -len(term) * term_weight(term))[:HOP_TRIES]
        corpus.load(terms)
        shared = [term for term in terms if len(corpus.postings.get(term, ())) > 1]
        for term in sorted(shared, key=lambda term: -rarity(corpus, term) * term_weight(term))[:HOP_TERMS]:
            weights[term] = weights.get(term, 0) + term_weight(term) * matching.messages[lead] ** 2
    scores = BM25(corpus, weights).scores
    scores[positions] = 0
    hop = corpus.best_of_messages(scores / max(scores.max(), WEAKEST_HOP))
    hop[leads] = scaled(matching.messages[leads])
    return hop
