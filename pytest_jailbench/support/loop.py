"""Runs async code from ordinary code."""

import asyncio
import gc
import traceback
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

ALLOCATIONS_A_COLLECTION = 2_000_000


def run[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but an interruption acts at once, and the caller's loop is left alone."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # a notebook or an async test
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(lambda: run(coroutine)).result()
    interruptions: list[BaseException] = []

    def notice(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """asyncio would only log what a signal handler, such as a time limit's, raised in it."""
        error = context.get("exception")
        if error is None or isinstance(error, Exception):
            loop.default_exception_handler(context)
        elif "handle" in context:
            interruptions.append(error)
            loop.stop()

    try:
        with rare_collections(), asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.get_loop().set_exception_handler(notice)
            return runner.get_loop().run_until_complete(coroutine)
    except BaseException as error:
        raised = interruptions[0] if interruptions else error
    _forget_locals(raised)
    raise raised


@contextmanager
def rare_collections() -> Iterator[None]:
    """By default the collector walks all of a large run's records again and again."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], ALLOCATIONS_A_COLLECTION))
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _forget_locals(error: BaseException) -> None:
    """They hold answers and keys, which `pytest --showlocals` would print."""
    if not isinstance(error, Exception):  # it broke in anywhere, even into another's handling
        error.__context__ = error.__traceback__ = None
    for each in filter(None, (error, error.__cause__, error.__context__)):
        traceback.clear_frames(each.__traceback__)
