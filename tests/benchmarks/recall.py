"""Evidence recall: the share of questions whose every evidence message stands verbatim in the request.

python -m tests.benchmarks.recall DATA [--embeddings] [--cache FILE] [--sets NAME ...] [--plot FILE]

DATA is the folder of the files that recall_data.py reads. With --plot, the sets within one session are run
at three budgets, beside `trim`, `auto` and plain BM25.
"""

import argparse
import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from statistics import mean

from langchain_core.messages import HumanMessage, SystemMessage

from longtalk import SYSTEM_PROMPT, Memory, local_embeddings, open_store
from longtalk.util._base.logging import logger
from longtalk.util.recall.terms import CJK, keywords, terms
from tests.benchmarks.recall_data import load_sets
from tests.benchmarks.recall_vectors import cache_local_models
from tests.support.models import ScriptedModel, prompt_text

BUDGET, NEEDLESS_BUDGET = 2000, 16_000
BUDGETS = (1000, 2000, 4000)
WITH_EMBEDDINGS = "retrieve + embeddings"
METHODS = ("trim", "plain BM25", "auto", "retrieve", WITH_EMBEDDINGS)


def count_tokens(messages):
    """For each message 4, its CJK characters, and a quarter of its others, over its name and text."""
    total = 0
    for message in messages:
        text = (message.name or "") + message.text
        cjk = 0 if text.isascii() else len(CJK.findall(text))
        total += 4 + cjk + (len(text) - cjk + 3) // 4
    return total


def stored(conversation):
    """Return the history to ask in, a new one if there are several, and each message's key and id."""
    user, positions, ids = open_store().user("someone"), defaultdict(list), {}
    for at, session in enumerate(conversation.sessions or ["asking"] * len(conversation.messages)):
        positions[session].append(at)
    for session, own in positions.items():
        history = user.history(session)
        history.seed([conversation.messages[at] for at in own])
        records = (record for record in history.log.forwards(0) if record.role)
        ids |= {at: (history.log.key, record.id) for at, record in zip(own, records, strict=True)}
    return user.history("asking"), ids


def windows(conversation, strategy, budget, embeddings=None):
    """The window that each question gets, asked as the next turn and then undone."""
    history, _ = stored(conversation)
    memory = Memory(
        history,
        scope="user" if conversation.sessions else "session",
        strategy=strategy,
        budget=budget,
        token_counter=count_tokens,
        # A summary that takes all its room and holds no evidence.
        summary_model=ScriptedModel(default="They talked of this and that. " * (budget // 40)),
        embeddings=embeddings,
    )
    memory.reindex()
    for question, _ in conversation.questions:
        memory.add(HumanMessage(question))
        window = memory.window()
        history.undo()
        assert count_tokens(window.messages) <= budget
        yield window


def bm25_prompts(conversation, budget):
    """The baseline, which is no strategy of ours: FTS5's best messages in all the room, without dates."""
    messages = [HumanMessage(each["content"], name=each["name"]) for each in conversation.messages]
    sizes = [count_tokens([message]) for message in messages]
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("CREATE VIRTUAL TABLE words USING fts5(text)")
        index.executemany(
            "INSERT INTO words (rowid, text) VALUES (?, ?)",
            enumerate(" ".join(terms(f"{message.name} {message.text}")) for message in messages),
        )
        for question, _ in conversation.questions:
            prompt = [SystemMessage(SYSTEM_PROMPT), HumanMessage(question)]
            left = budget - count_tokens(prompt)
            query = " OR ".join(f'"{term}"' for term in keywords(question)) or '""'
            for (at,) in index.execute("SELECT rowid FROM words(?) ORDER BY rank", (query,)):
                if sizes[at] <= left:
                    prompt.append(messages[at])
                    left -= sizes[at]
            yield prompt_text(prompt)


def evidence_found(conversation, method, budget):
    """For each question, whether each of its evidence messages is in the request."""
    if method == "plain BM25":
        prompts = bm25_prompts(conversation, budget)
    else:
        settings = ("retrieve", budget, local_embeddings()) if method == WITH_EMBEDDINGS else (method, budget)
        prompts = (prompt_text(window.messages) for window in windows(conversation, *settings))
    for prompt, (_, evidence) in zip(prompts, conversation.questions, strict=True):
        yield {at: conversation.messages[at]["content"] in prompt for at in evidence}


def evidence_recall(conversations, method, budget):
    return 100 * mean(
        all(found.values()) for each in conversations for found in evidence_found(each, method, budget)
    )


def report(conversations, method):
    """One set's figures: for all questions, for those not fitted on, and for two hard kinds."""
    if not conversations[0].questions[0][1]:
        embeddings = local_embeddings() if method == WITH_EMBEDDINGS else None
        asked = (windows(each, "auto", NEEDLESS_BUDGET, embeddings) for each in conversations)
        return f"{mean(window.parts['recalled'] for each in asked for window in each):.0f} needless tokens"
    groups = {"all": [], "not fitted": [], "3+ messages": [], "assistant's": []}
    for each in conversations:
        for found in evidence_found(each, method, BUDGET):
            by_assistant = any(each.messages[at]["type"] == "ai" for at in found)
            for group, belongs in zip(
                groups.values(), (True, not each.fitted, len(found) > 2, by_assistant), strict=True
            ):
                group += [all(found.values())] * belongs
    return "   ".join(
        f"{name} {100 * mean(hits):.1f}% of {len(hits)}" for name, hits in groups.items() if hits
    )


def plot(results, budgets, path):
    from matplotlib.figure import Figure

    colours = dict(zip(METHODS, ("#999999", "#E69F00", "#009E73", "#0072B2", "#CC79A7"), strict=True))
    figure = Figure(figsize=(3.4 * len(results), 3.8), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for panel, (title, rows) in zip(panels, results.items(), strict=True):
        for method, scores in rows.items():
            style = "--" if method == WITH_EMBEDDINGS else "-"
            panel.plot(budgets, scores, style, marker="o", color=colours[method], label=method, clip_on=False)
        panel.set_xscale("log")
        panel.set_xticks(budgets, [f"{budget:,}" for budget in budgets])
        panel.minorticks_off()
        panel.set(ylim=(0, 100), xlabel="Tokens in the whole prompt")
        panel.set_title(title, fontsize=10)
        panel.grid(axis="y", alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Questions with all evidence (%)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=[""], help="only those whose names begin so")
    parser.add_argument("--embeddings", action="store_true", help="also retrieve with local embeddings")
    parser.add_argument("--cache", default=":memory:", help="a file that keeps the embeddings between runs")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")

    logger.addFilter(lambda record: "not yet summarised" not in record.getMessage())  # true of every question
    cache_local_models(options.cache)
    methods = METHODS if options.embeddings else METHODS[:-1]
    sets = {
        name: each for name, each in load_sets(options.data).items() if name.startswith(tuple(options.sets))
    }
    results = defaultdict(dict)
    for name, conversations in sets.items():
        if not options.plot:
            for method in methods[METHODS.index("retrieve") :]:
                print(f"{name:20}{method:23}{report(conversations, method)}", flush=True)
        elif not conversations[-1].sessions:
            for method in methods:
                row = results[name][method] = [
                    evidence_recall(conversations, method, each) for each in BUDGETS
                ]
                print(f"{name:20}{method:23}" + " / ".join(f"{score:.1f}" for score in row), flush=True)
    if options.plot:
        plot(results, BUDGETS, options.plot)


if __name__ == "__main__":
    main()
