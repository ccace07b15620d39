"""What recall adds to a turn, and how long a search of all sessions takes, on the file store.

python -m tests.benchmarks.recall_speed DATA [--clock process]

DATA's messages are repeated to fill the sessions, so every word is as common as in a real chat, or more.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median, quantiles

from longtalk.app.chain import create_chain
from longtalk.util.backends import open_backend
from longtalk.util.history import create_history
from longtalk.util.recall.search import search_backend
from tests.benchmarks.recall_data import load
from tests.support.models import ScriptedModel

TURNS = 100
SEARCH = """
import sys, time
clock = getattr(time, sys.argv[1])
start = clock()
from longtalk.util.backends import open_backend
from longtalk.util.recall.search import search_backend
search_backend(open_backend("file", sys.argv[2]), sys.argv[3], 20)
print(clock() - start)
"""


def time_turns(messages, questions, size, clock):
    """Turns under `trim` and `retrieve` alternate on two copies of a session, so that noise hits both."""
    with tempfile.TemporaryDirectory() as folder:
        history = create_history(list(islice(cycle(messages), size)), "file", "retrieve", folder)
        trim = create_chain(ScriptedModel(), history.fork("trim"), budget=2000)
        retrieve = create_chain(ScriptedModel(), history, strategy="retrieve", budget=2000)

        def seconds(chain, question):
            start = clock()
            chain.invoke(question)
            return clock() - start

        indexing = seconds(retrieve, questions[0])
        added = [1000 * (seconds(retrieve, each) - seconds(trim, each)) for each in questions]
        megabytes = open_backend("file", folder).index.path.stat().st_size / 1e6
    print(
        f"{size:>7,} messages: a turn takes {median(added):.1f} ms more (median), "
        f"{quantiles(added, n=10)[-1]:.1f} ms (90th percentile); "
        f"indexing them all took {indexing:.1f} s and {megabytes:.0f} MB",
        flush=True,
    )


def time_search(messages, sessions, clock_name):
    with tempfile.TemporaryDirectory() as folder:
        source = cycle(messages)
        for number in range(sessions):
            create_history(list(islice(source, 200_000 // sessions)), "file", f"s{number}", folder)
        search_backend(open_backend("file", folder), "index", 1)
        for query in ("the", "great time", "unheardof"):
            command = [sys.executable, "-c", SEARCH, clock_name, folder, query]
            seconds = median(float(subprocess.check_output(command)) for _ in range(3))
            print(f"200,000 messages in {sessions:,} sessions: {query!r} takes {seconds:.2f} s with imports")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--clock", choices=("wall", "process"), default="wall")
    parser.add_argument("--only", choices=("turns", "search"))
    options = parser.parse_args()
    clock_name = "perf_counter" if options.clock == "wall" else "process_time"

    conversations = load(options.data)
    messages = [message for each in conversations for message in each.messages]
    questions = [question for each in conversations for question, _ in each.questions]
    questions = questions[:: max(len(questions) // TURNS, 1)][:TURNS]
    for size in (10_000, 100_000) if options.only != "search" else ():
        time_turns(messages, questions, size, getattr(time, clock_name))
    for sessions in (1, 5000) if options.only != "turns" else ():
        time_search(messages, sessions, clock_name)


if __name__ == "__main__":
    main()
