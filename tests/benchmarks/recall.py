"""Evidence recall: the share of questions whose every evidence message stands verbatim in the request.

python -m tests.benchmarks.recall DATA [--embeddings] [--cache FILE] [--plot FILE]

DATA is a data file or a folder of them; recall_data.py reads them.
"""

import argparse
import pickle
import sqlite3
from contextlib import closing
from pathlib import Path

from langchain_core.messages import HumanMessage, SystemMessage

from longtalk.app.chain import SYSTEM_PROMPT, create_chain
from longtalk.util._base.logging import logger
from longtalk.util.history import create_history
from longtalk.util.recall.embeddings import LocalEmbeddings
from longtalk.util.recall.passages import passages
from longtalk.util.recall.terms import CJK, keywords, terms
from tests.benchmarks.recall_data import load
from tests.support.models import ScriptedModel, prompt_text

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


class CachedEmbeddings(LocalEmbeddings):
    def __init__(self, path):
        super().__init__()
        self.path = path
        self.vectors = pickle.loads(path.read_bytes()) if path and path.exists() else {}

    def embed_query(self, text):
        if text not in self.vectors:
            self.vectors[text] = super().embed_query(text)
        return self.vectors[text]

    def prepare(self, conversation):
        """A live chat is embedded as it goes. This one arrives whole, which one turn wouldn't get through."""
        for text in (message["content"] for message in conversation.messages):
            self.embed_documents([text[start:end] for start, end in passages(text)])
        if self.path:
            self.path.write_bytes(pickle.dumps(self.vectors))


def chain_prompts(conversation, strategy, budget, embeddings=None):
    """What the model is sent for each question, asked as the next turn and then undone."""
    history, model = create_history(conversation.messages), ScriptedModel()
    # A summary that takes all its room and holds no evidence.
    summariser = ScriptedModel(default="They talked of this and that. " * (budget // 40))
    chain = create_chain(
        model,
        history,
        strategy=strategy,
        budget=budget,
        token_counter=count_tokens,
        summary_model=summariser,
        embeddings=embeddings,
    )
    for question, _ in conversation.questions:
        chain.invoke(question)
        history.undo()
        request = model.requests.pop()
        assert count_tokens(request) <= budget
        yield prompt_text(request)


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


def evidence_recall(conversations, method, budget, embeddings):
    found = []
    for conversation in conversations:
        if method == "plain BM25":
            prompts = bm25_prompts(conversation, budget)
        elif method == WITH_EMBEDDINGS:
            prompts = chain_prompts(conversation, "retrieve", budget, embeddings)
        else:
            prompts = chain_prompts(conversation, method, budget)
        for prompt, (_, evidence) in zip(prompts, conversation.questions, strict=True):
            found.append(all(conversation.messages[at]["content"] in prompt for at in evidence))
    return 100 * sum(found) / len(found)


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
    parser.add_argument("--budgets", type=int, nargs="+", default=BUDGETS)
    parser.add_argument("--methods", nargs="+", choices=METHODS[:-1], default=METHODS[:-1])
    parser.add_argument("--embeddings", action="store_true", help="also retrieve with local embeddings")
    parser.add_argument("--cache", type=Path, help="a file that keeps the embeddings between runs")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    paths = sorted(options.data.glob("*.json*")) if options.data.is_dir() else [options.data]
    if not paths or not paths[0].exists():
        parser.error(f"there is no .json or .jsonl file at {options.data}")

    logger.addFilter(lambda record: "not yet summarised" not in record.getMessage())  # true of every question
    embeddings = CachedEmbeddings(options.cache) if options.embeddings else None
    results = {}
    for path in paths:
        conversations = load(path)
        title = f"{path.stem}: {sum(len(each.questions) for each in conversations)} questions"
        print(f"\n{title} on {len(conversations)} conversations")
        print(" " * 24 + "".join(f"{budget:>8,}" for budget in options.budgets))
        for conversation in conversations if embeddings else ():
            embeddings.prepare(conversation)
        rows = results[title] = {}
        for method in [*options.methods, *([WITH_EMBEDDINGS] if embeddings else [])]:
            rows[method] = [
                evidence_recall(conversations, method, each, embeddings) for each in options.budgets
            ]
            print(f"{method:24}" + "".join(f"{score:>7.1f}%" for score in rows[method]), flush=True)
    if options.plot:
        plot(results, options.budgets, options.plot)


if __name__ == "__main__":
    main()
