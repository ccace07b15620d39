"""Fits the weights of recall's ranker and gate, and writes them to util/recall/weights.py.

python -m tests.benchmarks.recall_fit DATA [--cache FILE]

Only the histories that recall_data.py marks as `fitted` are used. recall.py reports on the others too.
"""

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from longtalk import local_embeddings
from longtalk.util.recall import weights
from longtalk.util.recall.gate import gate_signals
from longtalk.util.recall.recall import Recall
from longtalk.util.recall.signals import signals_of
from longtalk.util.recall.wording import is_small_talk
from tests.benchmarks.recall import stored
from tests.benchmarks.recall_data import load_sets
from tests.benchmarks.recall_vectors import cache_local_models

ROOM = 1900
LABEL_TOKENS = 8  # what quoting a message costs beyond its text
FILL = 0.7  # aiming at a smaller room leaves the evidence a margin
GIVING_UP = 0.2  # how soon evidence that is far out of reach stops pulling on the weights
RANKER_DECAY, GATE_DECAY = 2e-4, 2e-3
# How much each set counts, whatever its number of questions. Our own small sets count for less.
SHARES = {"LoCoMo": 3, "Person": 3, "Long turns": 4, "Life, Chinese": 3, "Chinese": 1, "Preferences": 1}
# Few questions are about the assistant's words, which would otherwise lose to the user's.
SHARES |= {"Own: Answers": 1.5, "By the assistant": 0.3}
OWN_SHARE = 0.4


class Example(NamedTuple):
    set: str
    needs_memory: bool
    gate: dict
    signals: dict
    sizes: np.ndarray
    is_evidence: np.ndarray
    by_assistant: bool


def examples_of(sets, embeddings):
    for name, conversations in sets.items():
        for conversation in (each for each in conversations if each.fitted):
            history, ids = stored(conversation)
            recall = Recall(history.log, embeddings, across=bool(conversation.sessions))
            recall.reindex()
            for question, evidence in conversation.questions:
                if is_small_talk(question):
                    continue
                matching = recall.matching(question)
                if embeddings and matching.meaning is None:
                    continue
                chosen, signals = signals_of(matching, ROOM)
                corpus, wanted = matching.corpus, {ids[at] for at in evidence}
                keys = [corpus.sessions[each].key for each in corpus.session_of[chosen]]
                found = zip(keys, corpus.of_messages("message", chosen).tolist(), strict=True)
                is_evidence = np.array([each in wanted for each in found], bool)
                by_assistant = any(conversation.messages[at]["type"] == "ai" for at in evidence)
                gate, sizes = gate_signals(matching), matching.sizes[chosen]
                yield Example(name, bool(evidence), gate, signals, sizes, is_evidence, by_assistant)


def shares(examples):
    counts = Counter(each.set for each in examples)
    values = np.array([SHARES.get(each.set, OWN_SHARE) / counts[each.set] for each in examples])
    return values / values.sum()


def sigmoid(values):
    return 1 / (1 + np.exp(-values.clip(-30, 30)))


def fit_ranker(examples):
    """Make each evidence message likely to score above its question's cut, at which the room is full.

    A message is in with the chance sigmoid(score - cut). Newton's method moves cuts and weights by turns.
    """
    examples = [each for each in examples if each.is_evidence.any()]
    examples += [
        each._replace(set="By the assistant")
        for each in examples
        if each.by_assistant and each.set in ("Person", "Long turns")
    ]
    names = list(examples[0].signals)
    rows = np.concatenate([np.array([each.signals[name] for name in names], float).T for each in examples])
    question = np.repeat(np.arange(len(examples)), [len(each.sizes) for each in examples])
    starts = np.flatnonzero(np.diff(question, prepend=-1))
    cost = np.concatenate([each.sizes for each in examples]).clip(max=ROOM) + LABEL_TOKENS
    evidence = np.concatenate([each.is_evidence for each in examples])
    share = (shares(examples) / np.bincount(question[evidence]))[question[evidence]]

    fitted = np.array([{"match": 3.0, "nearby": 3, "speaker": 2, "size": -1}.get(name, 0) for name in names])
    cuts = np.maximum.reduceat(rows @ fitted, starts) - 5
    for _ in range(20):
        scores = rows @ fitted
        for _ in range(5):
            chance = sigmoid(scores - cuts[question])
            at_cut = chance * (1 - chance) * cost
            used, slope = np.add.reduceat(chance * cost, starts), np.add.reduceat(at_cut, starts) + 1e-6
            cuts += (np.log(used / (ROOM * FILL)) * used / slope).clip(-3, 3)
        marginal = np.add.reduceat(rows * at_cut[:, None], starts) / slope[:, None]
        lead, got = rows[evidence] - marginal[question[evidence]], chance[evidence]
        gradient = (share * (1 - got) * got**GIVING_UP) @ lead - RANKER_DECAY * fitted
        curvature = (lead.T * share * (got * (1 - got) + 0.03)) @ lead + RANKER_DECAY * np.eye(len(names))
        step = 0.7 * np.linalg.solve(curvature, gradient)
        fitted, cuts = fitted + step, cuts + marginal @ step
    return dict(zip(names, fitted.round(2).tolist(), strict=True))


def fit_gate(examples):
    """Logistic regression, in which the messages that need memory and those that don't count alike."""
    # Our questions nearly all say "I" or "my". People often don't, so each also counts as if it didn't.
    impersonal = {"own": False, "first_person": False}
    examples = examples + [
        each._replace(set=f"Impersonal {'Chinese' in each.set}", gate=each.gate | impersonal)
        for each in examples
        if each.set in ("Long turns", "Chinese", "Life, Chinese")
    ]
    needs = np.array([each.needs_memory for each in examples])
    sizes = Counter(each.set for each in examples)
    share = np.array([1 / sizes[each.set] for each in examples])
    share /= np.where(needs, share[needs].sum(), share[~needs].sum())
    rows = np.array([list(each.gate.values()) for each in examples], float)
    fitted = np.zeros(rows.shape[1])
    for _ in range(20):
        chance = sigmoid(rows @ fitted)
        curvature = (rows.T * share * chance * (1 - chance)) @ rows + GATE_DECAY * np.eye(len(fitted))
        fitted += np.linalg.solve(curvature, (share * (needs - chance)) @ rows - GATE_DECAY * fitted)
    return dict(zip(examples[0].gate, fitted.round(2).tolist(), strict=True))


def write(examples):
    text = f'"""{weights.__doc__}"""\n'
    for name, fit in (("RANKER", fit_ranker), ("GATE", fit_gate)):
        table = json.dumps({kind: fit(each) for kind, each in examples.items()}, indent=4)
        text += f"\n{name} = {table}\n".replace("\n    }", ",\n    }").replace("\n}", ",\n}")
    Path(weights.__file__).write_text(text, encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", default=":memory:", help="a file that keeps the embeddings between runs")
    options = parser.parse_args()
    cache_local_models(options.cache)
    sets = load_sets(options.data)
    write({"words": list(examples_of(sets, None)), "meaning": list(examples_of(sets, local_embeddings()))})


if __name__ == "__main__":
    main()
