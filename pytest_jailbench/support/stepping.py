"""Turns a function with a loop of its own into a generator, so that other work can go between."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

_END = object()


def stepped(work: Callable[[Callable[[Any], None]], object]) -> Iterator[Any]:
    """Yield each value that `work` pauses with. It has a thread, but runs only between yields."""
    values: SimpleQueue[Any] = SimpleQueue()
    go_on: SimpleQueue[bool] = SimpleQueue()

    def pause(value: Any) -> None:
        values.put(value)
        if not go_on.get():
            raise GeneratorExit

    with ThreadPoolExecutor(1) as thread:
        try:
            future = thread.submit(work, pause)
            future.add_done_callback(lambda _: values.put(_END))
            while (value := values.get()) is not _END:
                yield value
                go_on.put(True)
        finally:
            go_on.put(False)
    try:
        future.result()
    finally:
        del future  # its error's traceback holds this frame
