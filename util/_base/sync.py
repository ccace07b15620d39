"""One code path for sync and async callers.

A turn is written once, as a coroutine whose only awaits are the functions here. Under an event loop they
suspend as usual. Under `run` or `iterate` they block instead, so the coroutine needs no loop, and works
even where one is already running, as in a notebook.
"""

import asyncio
import os
import threading
import time
import types
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from contextvars import copy_context
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

if TYPE_CHECKING:
    from langchain_core.runnables import Runnable, RunnableConfig

Item = TypeVar("Item")
Result = TypeVar("Result")
Emit = Callable[[Item], Awaitable[None]]
Producer = Callable[[Emit[Item]], Coroutine[Any, Any, object]]

MOST_THREADS = 16
MOST_MODEL_THREADS = 64

_driver = threading.local()
_NO_DRIVER = object()


def run(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine to its end on this thread."""
    try:
        _resume(coroutine.send, None)
    except StopIteration as end:
        return cast("Result", end.value)
    raise RuntimeError("The coroutine awaited something outside the module `sync`.")


def iterate(produce: Producer[Item]) -> Generator[Item, None, None]:
    """What `produce` emits, as a generator. Closing it raises GeneratorExit at the emit."""

    @types.coroutine
    def emit(item: Item) -> Generator[Item, None, None]:
        yield item

    coroutine = produce(emit)
    try:
        while True:
            try:
                item = _resume(coroutine.send, None)
            except StopIteration:
                return
            yield item
    finally:
        _resume(coroutine.close)


async def aiterate(produce: Producer[Item]) -> AsyncGenerator[Item, None]:
    """What `produce` emits, as an async generator. Closing it cancels the producer, and waits for it."""
    items: asyncio.Queue[tuple[Item] | None] = asyncio.Queue()

    async def emit(item: Item) -> None:
        items.put_nowait((item,))
        await items.join()

    producer = asyncio.ensure_future(produce(emit))
    producer.add_done_callback(lambda _: items.put_nowait(None))
    try:
        while item := await items.get():
            yield item[0]
            items.task_done()
        producer.result()
    finally:
        producer.cancel()
        await _outlast(producer)


async def call(function: Callable[..., Result], *args: Any, waits_for_model: bool = False) -> Result:
    """Call a function that may block. A cancellation waits for it, so no write outlives its lock."""
    if is_blocking():
        return function(*args)
    loop = asyncio.get_running_loop()
    future = loop.run_in_executor(_workers(os.getpid(), waits_for_model), copy_context().run, function, *args)
    await _outlast(future)
    return future.result()


async def sleep(seconds: float) -> None:
    if is_blocking():
        time.sleep(seconds)
    else:
        await asyncio.sleep(seconds)


async def wait_for(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Await a coroutine that needs a real event loop. This thread may be running one that we block."""
    if not is_blocking():
        return await coroutine
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, coroutine).result()


async def invoke(runnable: "Runnable[Any, Result]", value: Any, config: "RunnableConfig") -> Result:
    return runnable.invoke(value, config) if is_blocking() else await runnable.ainvoke(value, config)


async def stream(
    runnable: "Runnable[Any, Item]", value: Any, config: "RunnableConfig", take: Emit[Item]
) -> None:
    if is_blocking():
        with closing(cast("Generator[Item]", runnable.stream(value, config))) as items:
            for item in items:
                await take(item)
    else:
        async with aclosing(cast("AsyncGenerator[Item]", runnable.astream(value, config))) as aitems:
            async for item in aitems:
                await take(item)


async def _ignore(result: object) -> None:
    pass


async def in_parallel(
    work: Callable[[Item], Coroutine[Any, Any, Result]], items: Sequence[Item], take: Emit[Result] = _ignore
) -> None:
    """Work on all items at once, and `take` the results in the items' order.

    If that is broken off, the results that are there already are still taken.
    """
    if len(items) == 1:
        await take(await work(items[0]))
        return
    pool = ThreadPoolExecutor(MOST_THREADS)
    pending: deque[Any] = deque(
        pool.submit(copy_context().run, lambda item: run(work(item)), each)
        if is_blocking()
        else asyncio.ensure_future(work(each))
        for each in items
    )
    try:
        while pending:
            result = pending[0].result() if is_blocking() else await pending[0]
            pending.popleft()
            await take(result)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        finished = [each for each in pending if not each.cancel() and each.done()]
        for each in finished:
            if not each.cancelled() and each.exception() is None:
                await take(each.result())


def _resume(step: Callable[..., Result], *args: Any) -> Result:
    outer = getattr(_driver, "task", _NO_DRIVER)
    _driver.task = _current_task()
    try:
        return step(*args)
    finally:
        _driver.task = outer


def is_blocking() -> bool:
    """Whether this coroutine is driven by `run` or `iterate`, and not by an event loop."""
    # Tasks are compared because blocking code may start an event loop of its own.
    return getattr(_driver, "task", _NO_DRIVER) is _current_task()


def _current_task() -> object:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


async def _outlast(future: "asyncio.Future[Any]") -> None:
    """Wait until `future` is done, and only then pass on a cancellation."""
    cancellation = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancellation = error
    if not future.cancelled():
        future.exception()  # marks it as seen
    if cancellation:
        raise cancellation


@cache
def _workers(pid: int, for_models: bool) -> ThreadPoolExecutor:
    """Storage has a pool that no model can fill, as one can the loop's. By process: threads don't fork."""
    return ThreadPoolExecutor(
        MOST_MODEL_THREADS if for_models else MOST_THREADS, thread_name_prefix="longtalk"
    )
