"""Long work that goes on beside the turns, a step at a time."""

import atexit
import os
import threading
import time
from collections.abc import Hashable, Iterator

EXIT_SECONDS = 2.0  # a program that ends waits this long for the steps under way

Steps = Iterator[object]


class Background:
    """A thread for each subject that has work, so that one user's backlog keeps no other's waiting."""

    def __init__(self) -> None:
        self.reset()
        # A thread that the interpreter's end finds inside a model's native code can abort the process.
        atexit.register(self._stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._threads: dict[Hashable, threading.Thread] = {}
        self._next: dict[Hashable, Steps] = {}
        self._is_stopping = False

    def start(self, subject: Hashable, steps: Steps) -> threading.Thread | None:
        """Returns the new thread; None if there is one already, which then takes these steps instead."""
        with self._lock:
            self._next[subject] = steps
            if subject in self._threads:
                return None
            thread = threading.Thread(target=self._work, args=[subject], name="longtalk-backlog", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # the process is ending, or has no threads left
                del self._next[subject]
                return None
            self._threads[subject] = thread
            return thread

    def _work(self, subject: Hashable) -> None:
        try:
            while steps := self._take(subject):
                for _ in steps:
                    if self._is_stopping or subject in self._next:
                        break
        except BaseException:
            with self._lock:
                del self._threads[subject]
            raise

    def _take(self, subject: Hashable) -> Steps | None:
        with self._lock:
            steps = self._next.pop(subject, None)
            if steps is None or self._is_stopping:
                del self._threads[subject]
                return None
            return steps

    def _stop(self) -> None:
        self._is_stopping = True
        deadline = time.monotonic() + EXIT_SECONDS
        for thread in list(self._threads.values()):
            thread.join(max(deadline - time.monotonic(), 0))
