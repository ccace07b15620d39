"""Whether strict mocks of the providers refuse anything, in far longer runs than the tests make.

python -m tests.benchmarks.refusals [REQUESTS [FIRST_SEED]]
"""

import logging
import sys
import tempfile
from itertools import count
from pathlib import Path

from longtalk import LongtalkError
from tests.support.talks import CLIENTS, complaints, talk
from tests.support.walk import walk

TURNS = 100
STEPS_A_WALK = 70


def long_talks():
    print("| Client | Door | Turns | Requests | Refused |\n|---|---|---|---|---|")
    for name, (make_server, make_model) in CLIENTS.items():
        for door in ("chain", "streamed chain", "middleware"):
            with make_server() as server:
                talk(server, make_model(server), door, TURNS)
            print(
                f"| {name} | {door} | {TURNS} | {len(server.requests)} | {len(complaints(server))} |",
                flush=True,
            )


def walks(requests, first_seed):
    sent, faulty = 0, []
    for seed in count(first_seed):
        print(f"Seed {seed}: {sent:,} requests so far", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            try:
                sent += walk(seed, STEPS_A_WALK, Path(folder))
            except (AssertionError, LongtalkError) as fault:
                faulty.append(seed)
                print(f"Seed {seed} found a fault: {fault!r:.300}", flush=True)
        if sent >= requests:
            print(f"{sent:,} requests in {seed - first_seed + 1} walks. Seeds with a fault: {faulty}")
            return


if __name__ == "__main__":
    logging.getLogger("longtalk").setLevel(logging.ERROR)
    if len(sys.argv) > 1:
        walks(int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0)
    else:
        long_talks()
