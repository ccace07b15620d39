"""A turn's notices, sent to its callbacks as custom events, so that a server can stream them."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager

from langchain_core.callbacks import BaseCallbackManager, adispatch_custom_event, dispatch_custom_event
from langchain_core.runnables import RunnableConfig

from longtalk.util._base import sync
from longtalk.util._base.logging import listening

EVENT_NAME = "longtalk"


@asynccontextmanager
async def notices_to(config: RunnableConfig) -> AsyncIterator[None]:
    """`config` is that of a run under way. Each event's data has `kind`, `text` and `level`."""
    callbacks = config.get("callbacks")
    if not (isinstance(callbacks, BaseCallbackManager) and callbacks.handlers and callbacks.parent_run_id):
        yield
    elif sync.is_blocking():
        with listening(lambda notice: dispatch_custom_event(EVENT_NAME, notice, config=config)):
            yield
    else:
        # A notice may come from a worker thread, and async handlers expect the caller's own loop.
        loop, sent = asyncio.get_running_loop(), list[Future[None]]()

        def send(notice: dict[str, str]) -> None:
            event = adispatch_custom_event(EVENT_NAME, notice, config=config)
            sent.append(asyncio.run_coroutine_threadsafe(event, loop))

        try:
            with listening(send):
                yield
        finally:
            await asyncio.gather(*map(asyncio.wrap_future, sent), return_exceptions=True)
