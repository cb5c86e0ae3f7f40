"""Cuts work into batches that fit in memory."""

from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, Protocol

import psutil

from ...support.errors import SampleError
from ...support.hardware import free_on_card, is_out_of_memory, release_memory

MOST_ROWS = 512
LEAST_REFILL = 1 / 3
"""As a share of the running rows. Rows that start together share their openings and a pass."""
RECOVERY = 1.25
LEAST_CPU_BYTES = 2 << 30
CARD_SHARE = 0.8
"""Of a card's free memory, for the KV of a batch and the kept prefixes together."""
KEPT_SHARE = 1 / 3


class Job(Protocol):
    error: SampleError | None

    @property
    def size(self) -> int: ...

    @property
    def done(self) -> bool: ...


class Budget:
    """The tokens that one batch may hold. If `padded`, every row counts as the longest."""

    def __init__(self, padded: bool, free: Callable[[], None]) -> None:
        """`free` lets go of whatever else holds memory and can be made again."""
        self._padded, self._free = padded, free
        self.limit = 0
        self._ceiling = float("inf")

    @property
    def tokens(self) -> int:
        return max(1, int(min(self.limit, self._ceiling)))

    def run[T: Job](
        self,
        jobs: Iterable[T],
        work: Callable[[Callable[[], list[T]]], Iterable[list[T]]],
        arrivals: Callable[[], list[T]] = list,
    ) -> Iterator[list[T]]:
        """Yield what `work` yields. It takes a batch, and may take more as its jobs get done.

        Running out of memory halves the budget, and the unfinished jobs start again. One that
        twice fails alone is yielded with an error. Each run without trouble wins some back.
        """
        waiting = sorted(jobs, key=lambda job: -job.size) if self._padded else list(jobs)
        running: list[T] = []
        failed_alone: set[T] = set()

        def take() -> list[T]:
            running[:] = [it for it in running if not it.done]
            waiting[:] = [it for it in (*arrivals(), *waiting) if not it.done]
            count = self._count(waiting, running)
            taken, waiting[:count] = waiting[:count], []
            running.extend(taken)
            return taken

        had_trouble = False
        while waiting:
            try:
                yield from work(take)
                continue
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            self._free()
            release_memory()  # outside the handler, whose traceback holds the batch's tensors
            had_trouble, unfinished = True, [it for it in running if not it.done]
            if len(running) > 1:
                self._ceiling = min(self.tokens, self._sizes(running)[-1]) / 2
            elif failed_alone.issuperset(unfinished):
                for job in unfinished:
                    job.error = SampleError("out of memory, even in a batch of its own")
                yield unfinished
            else:
                failed_alone.update(unfinished)
            waiting[:0], running[:] = unfinished, []
        if running and not had_trouble:
            self._ceiling *= RECOVERY

    def _count(self, waiting: Sequence[Job], running: Sequence[Job]) -> int:
        room = self.tokens - sum(it.size for it in running)
        count = bisect(self._sizes(waiting[: MOST_ROWS - len(running)]), room)
        if not running:
            return max(1, count)
        return count if count >= min(len(waiting), LEAST_REFILL * len(running)) else 0

    def _sizes(self, jobs: Sequence[Job]) -> list[int]:
        """The tokens of the first job, of the first two, and so on."""
        return list(accumulate(jobs[0].size if self._padded else it.size for it in jobs))


def batch_tokens(model: Any, kept: int) -> int:
    """The KV that a batch may hold now, when `kept` tokens are already held as prefixes."""
    config = model.config.get_text_config()
    heads = getattr(config, "num_attention_heads", 1)
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    kv_heads = getattr(config, "num_key_value_heads", None) or heads
    token_bytes = 2 * config.num_hidden_layers * kv_heads * width * model.dtype.itemsize
    if cards := cards_of(model):
        free = min(map(free_on_card, cards)) * len(cards) + kept * token_bytes
        room = free * CARD_SHARE * (1 - KEPT_SHARE)
    else:
        # The system kills a process that overdraws main memory, so stay well inside it.
        wanted = max(LEAST_CPU_BYTES, sum(it.nbytes for it in model.parameters()))
        room = min(wanted, psutil.virtual_memory().available // 2)
    return max(1, int(room // token_bytes))


def kept_tokens(batch: int) -> int:
    """The KV that may be kept as prefixes beside such a batch."""
    return int(batch * KEPT_SHARE / (1 - KEPT_SHARE))


def cards_of(model: Any) -> set[Any]:
    return {weight.device for weight in model.parameters() if weight.is_cuda}
