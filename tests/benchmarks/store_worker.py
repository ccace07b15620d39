"""Runs under any release's Python, and times what each line of its input asks for: `TASK STORAGE LOCATION`.

It prints the milliseconds of processor time that one repeat took.
"""

import sys
import time
from contextlib import nullcontext
from functools import cache

from langchain_core.messages import AIMessage, HumanMessage

from util.history import open_history
from util.memory import Memory

TEXT = ("simmer the pork with ginger and soy until tender " * 7)[:300]
REPEATS = {"append": 12, "turn": 12, "open": 12, "list": 1}


@cache
def memory_at(storage, location):
    history = open_history(storage, "s", location)
    history.add_messages([HumanMessage(TEXT), AIMessage(TEXT)] * 500)
    return Memory(history, budget=4000, strategy="trim")


def append(storage, location):
    memory_at(storage, location).add(AIMessage(TEXT))


def turn(storage, location):
    memory = memory_at(storage, location)
    with memory.turn() if storage == "sql" else nullcontext():
        memory.add(HumanMessage(TEXT))
        memory.window()
        memory.add(AIMessage(TEXT))


def open_session(storage, location):
    Memory(open_history(storage, "s", location), budget=4000, strategy="trim").window()


def first_page(storage, location):
    try:
        from util.store import open_store
    except ImportError:  # release 1 could only list them all
        from util.history.listing import list_sessions
        from util.history.stores import open_store

        return list_sessions(open_store(storage, location))[:20]
    return open_store(storage, location).sessions(limit=20).items


if __name__ == "__main__":
    for line in sys.stdin:
        name, *place = line.rstrip("\n").split(" ", 2)
        task = {"append": append, "turn": turn, "open": open_session, "list": first_page}[name]
        began = time.process_time()
        for _ in range(REPEATS[name]):
            task(*place)
        print((time.process_time() - began) / REPEATS[name] * 1000, flush=True)
