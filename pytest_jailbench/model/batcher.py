"""Turns many coroutines that each await one result into a few large batches."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator, Hashable, Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

QUIET_TURNS = 16
STEPS_A_TURN = 8


class Queue[Request: Hashable](NamedTuple):
    """What a running batch can ask of its batcher."""

    arrivals: Callable[[], list[Request]]
    withdrawals: Callable[[], list[Request]]


class _Locks(NamedTuple):
    hardware: asyncio.Lock
    """One batcher computes at a time, while the others' queues grow."""
    memory: asyncio.Lock
    """One batch at a time holds memory, or a changed model, between its steps."""


_locks: WeakKeyDictionary[asyncio.AbstractEventLoop, _Locks] = WeakKeyDictionary()


class Batcher[Request: Hashable, Value]:
    """Whenever the hardware is free, hands all that is queued to `work`, equal requests merged.

    `work` yields a list of `(request, value or exception)` pairs as often as it likes. Waiting
    coroutines run at each yield. No timer or thread is involved, so a run batches the same way
    every time. Requests that it leaves unanswered come again in the next batch.

        def lengths(texts):
            yield [(text, len(text)) for text in texts]

        batcher = Batcher(lengths)
        length = await batcher.submit("one of many")

    A batcher that `is_light` may run between the steps of another's batch.
    """

    def __init__(
        self,
        work: Callable[[list[Request]], Iterable[Iterable[tuple[Request, Value | Exception]]]],
        is_light: bool = False,
    ) -> None:
        self._work, self._is_light = work, is_light
        self._queue: dict[Request, list[asyncio.Future[Value]]] = {}
        self._running: dict[Request, list[asyncio.Future[Value]]] = {}
        self._cancelled: list[Request] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(self, request: Request) -> asyncio.Future[Value]:
        future: asyncio.Future[Value] = asyncio.get_running_loop().create_future()
        future.add_done_callback(partial(self._note_if_cancelled, request))
        self._enqueue(request, [future])
        return future

    def arrivals(self) -> list[Request]:
        """For `work`: move the requests that have come since it began into its batch."""
        queue, self._queue, new = self._queue, {}, []
        for request, futures in queue.items():
            if not all(future.done() for future in futures):
                new += [] if request in self._running else [request]
                self._running.setdefault(request, []).extend(futures)
        return new

    def withdrawals(self) -> list[Request]:
        """For `work`: requests of its batch that no one awaits, which it may answer at once."""
        cancelled, self._cancelled = dict.fromkeys(self._cancelled), []
        return [
            request
            for request in cancelled
            if request in self._running and all(it.done() for it in self._running[request])
        ]

    def _note_if_cancelled(self, request: Request, future: asyncio.Future[Value]) -> None:
        if future.cancelled():
            self._cancelled.append(request)

    def _enqueue(self, request: Request, futures: list[asyncio.Future[Value]]) -> None:
        if not self._queue:
            task = asyncio.get_running_loop().create_task(self._drain())
            self._tasks.add(task)
            task.add_done_callback(self._forget)
        self._queue.setdefault(request, []).extend(futures)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if task.cancelled() or task.exception():  # the run was interrupted
            self._queue = {}

    async def _drain(self) -> None:
        locks = _locks.setdefault(
            asyncio.get_running_loop(), _Locks(asyncio.Lock(), asyncio.Lock())
        )
        async with nullcontext() if self._is_light else locks.memory:
            turns = self._turns()
            try:
                while True:
                    async with locks.hardware:
                        if not await anext(turns, False):
                            return
            finally:
                await turns.aclose()

    async def _turns(self) -> AsyncGenerator[bool]:
        """Run one batch, and give the light batchers a turn now and then."""
        steps: Any = None
        try:
            await self._settle()
            if not (requests := self.arrivals()):  # an earlier batch took them in
                return
            answered = 0
            for count, finished in enumerate(steps := self._work(requests), 1):
                for request, value in finished:
                    _deliver(self._running.pop(request), value)
                    answered += 1
                await self._settle()
                if not self._is_light and not count % STEPS_A_TURN:
                    yield True
                    await self._settle()
            if not answered:
                raise RuntimeError("the batch ended without an answer to any request")
        except (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # also a time limit's, or no one would ever wake
            if not self._running:
                self.arrivals()
            for futures in self._running.values():
                _deliver(futures, error)
        else:
            for request, futures in self._running.items():
                self._enqueue(request, futures)
        finally:
            self._running, self._cancelled = {}, []
            if isinstance(steps, Generator):
                steps.close()

    async def _settle(self) -> None:
        """Let every coroutine that can go on reach its next request."""
        queued = -1
        while queued != len(self._queue):
            queued = len(self._queue)
            for _ in range(QUIET_TURNS):
                await asyncio.sleep(0)


def _deliver[Value](futures: list[asyncio.Future[Value]], value: Value | BaseException) -> None:
    for future in futures:
        if future.done():
            continue
        if isinstance(value, BaseException):
            future.set_exception(value)
        else:
            future.set_result(value)
