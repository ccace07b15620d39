"""The storage benchmark's trials in processes of their own: opening a session, kills and crowds."""

import asyncio
import logging
import random
import resource
import statistics
import sys
import time
from collections import Counter
from logging.handlers import BufferingHandler

from longtalk.util._base.logging import logger
from longtalk.util.memory import Memory
from tests.benchmarks.storage_turns import BUDGET, CHARACTERS
from tests.support.processes import child, kill_a_writer, open_at, together
from tests.support.turns import ask_at_once, lost_and_apart, questions, take_turns


def _open_and_window(send, place, session_id):
    # Late imports cost the same at any size, and would flatter the ratio.
    Memory(open_at(place, "warm-up"), budget=BUDGET).window()
    began = time.perf_counter()
    Memory(open_at(place, session_id), budget=BUDGET).window()
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    send((seconds * 1000, peak / (2**20 if sys.platform == "darwin" else 2**10)))


def first_windows(place, session_ids, rounds):
    """For each session, the median (milliseconds, peak MB) of a new process's first window."""
    open_at(place, "warm-up").add_user_message("hello")
    samples = {session_id: [] for session_id in session_ids}
    for _ in range(rounds):
        for session_id in session_ids:
            with child(_open_and_window, place, session_id) as process:
                samples[session_id].append(process.receive())
    return [tuple(map(statistics.median, zip(*each, strict=True))) for each in samples.values()]


def count_faults(place, kills, processes, turns, sessions):
    """Messages lost, records unreadable and answers apart from their question, over the three trials."""
    notices = BufferingHandler(sys.maxsize)
    notices.setLevel(logging.WARNING)
    logger.addHandler(notices)
    try:
        faults = _kills(place, kills)
        for lost, apart in [_one_session(place, processes, turns), *_many_sessions(place, sessions)]:
            faults.update(lost=lost, apart=apart)
    finally:
        logger.removeHandler(notices)
    faults.update(unreadable=len(notices.buffer))
    return faults


def _kills(place, count):
    chance, acknowledged = random.Random(0), set()
    for number in range(count):
        acknowledged.update(kill_a_writer(place, f"w{number}", chance.uniform(0, 0.02)))
    history = open_at(place)
    lost = len(acknowledged - {message.text for message in history.messages})
    history.clear()
    return Counter(lost=lost)


def _one_session(place, processes, turns):
    asked = [questions(f"p{number}", turns, CHARACTERS) for number in range(processes)]
    together(take_turns, [(place, each) for each in asked])
    return lost_and_apart(open_at(place), [question for each in asked for question in each])


def _many_sessions(place, count):
    asked_in = {f"crowd{number}": questions(number, 2, CHARACTERS) for number in range(count)}
    asyncio.run(ask_at_once(place, asked_in))
    return [lost_and_apart(open_at(place, session_id), asked) for session_id, asked in asked_in.items()]
