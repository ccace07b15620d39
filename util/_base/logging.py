"""What longtalk has to say beside its results.

All of it goes to the `longtalk` logger: warnings for what a user should know, info for work under way.
The command shows both; a library user gets warnings on stderr, or attaches a handler.
"""

import logging

logger = logging.getLogger("longtalk")


def report_progress(task: str, done: int, total: int) -> None:
    """Say how far a long task has come. It is over once `done` reaches `total`."""
    logger.info("%s: %d of %d", task, done, total, extra={"progress": (task, done, total)})
