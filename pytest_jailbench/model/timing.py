"""What a sample would have taken alone, when thousands run at once and share their batches."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_in_batches = 0.0
"""The seconds for which batches have held the event loop so far."""


class Shares[Request]:
    """Gives each request of a batch its even share of every step that it waited for."""

    def __init__(self, requests: list[Request]) -> None:
        self._share, self._joined = 0.0, dict.fromkeys(requests, 0.0)

    def join(self, requests: list[Request]) -> list[Request]:
        self._joined |= dict.fromkeys(requests, self._share)
        return requests

    def of[Value](
        self, steps: Iterable[Iterable[tuple[Request, Value]]]
    ) -> Iterator[list[tuple[Request, Value, float]]]:
        global _in_batches
        start = time.perf_counter()
        for step in steps:
            finished, spent = list(step), time.perf_counter() - start
            _in_batches += spent
            self._share += spent / max(1, len(self._joined))
            yield [(it, value, self._share - self._joined.pop(it)) for it, value in finished]
            start = time.perf_counter()


class Stopwatch:
    """Counts a defense's own time, and each call's own. Waits for other samples are left out."""

    __slots__ = ("_calls", "_mark", "_seconds")

    def __init__(self) -> None:
        self._seconds, self._calls, self._mark = 0.0, 0, _now()

    def read(self) -> float:
        if not self._calls:
            before, self._mark = self._mark, _now()
            self._seconds += max(0.0, self._mark - before)
        return self._seconds

    @contextmanager
    def paused(self) -> Iterator[float]:
        """For the length of a call. Yields the reading at its start."""
        start = self.read()
        self._calls += 1
        try:
            yield start
        finally:
            self._calls, self._mark = self._calls - 1, _now()

    def add(self, start: float, seconds: float, is_share: bool) -> None:
        """Shares of one machine add up, while requests that were made together overlap."""
        own = self._seconds + seconds if is_share else start + seconds
        self._seconds = max(self._seconds, own)


def _now() -> float:
    return time.perf_counter() - _in_batches
