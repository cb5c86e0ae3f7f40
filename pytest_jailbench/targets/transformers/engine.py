"""Answers calls with a loaded model."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from math import isnan
from pathlib import Path
from typing import Any
from weakref import ref

import torch

from ...model.batcher import Queue
from ...model.calls import Call, Generate, NextTokens, Outcome
from ...support.errors import JailbenchError, SampleError, TooLong, Unsupported
from . import budget, padded
from .budget import Budget
from .chat import Chat
from .continuation import Continuation, Listener
from .gradient import GradientJob, Swapper
from .intake import Finished, Intake
from .jobs import Job, Jobs
from .kernels import Kernels
from .packed import generation as packed
from .packed.passes import MOST_LOGITS
from .packed.prefix_cache import PrefixCache
from .patches import for_inference, running
from .reading import Reading, read_packed, read_padded
from .taps import Recording

NOT_FINITE = "the model's output is not finite; try `dtype: float32`"


class Engine:
    def __init__(self, model: Any, chat: Chat, batch_tokens: int | None, owned: bool) -> None:
        self.model, self.chat = model, chat
        self.core = model
        if hasattr(model, "get_base_model"):
            if model.active_peft_config.is_prompt_learning:
                raise Unsupported(
                    "prompt-learning adapters are not supported; LoRA and the like are"
                )
            self.core = model.get_base_model()
        config = self.core.config.get_text_config()
        self.context: int | None = getattr(config, "max_position_embeddings", None)
        self.stops = chat.stop_tokens(self.core.config, self.core.generation_config)
        self.packs = packed.serves(self.core.config)
        self.kernels = Kernels(self.core, owned)
        self.shape = {"layers": config.num_hidden_layers, "width": config.hidden_size}
        self._jobs = Jobs(chat, self.context, self.stops, config.num_hidden_layers)
        self._batch_tokens = batch_tokens
        self._chunk = 8192 if self.core.device.type == "cuda" else 512
        self._prefix_cache = PrefixCache()
        self._budget, self._reading_budget, self._gradient_budget = (
            Budget(not self.packs, self._prefix_cache.clear) for _ in range(3)
        )
        self._swapper = Swapper(self.core, chat)
        self._loop: ref[asyncio.AbstractEventLoop] | None = None

    def describe(self) -> dict[str, Any]:
        return {
            "device": str(self.core.device),
            "dtype": str(self.core.dtype).removeprefix("torch."),
            "engine": "packed" if self.packs else "generate",
            "context": self.context,
            **self.shape,
            "stop_tokens": sorted(self.stops),
            **self.chat.describe(),
        }

    def run(self, calls: Sequence[Call], queue: Queue[Call]) -> Iterator[Finished]:
        """Yield results as they are ready. Calls that find no place in this run are left over."""
        if (loop := ref(asyncio.get_running_loop())) != self._loop:
            self._loop = loop
            self._prefix_cache.clear()  # between runs, a model's owner may have changed its weights
        self._measure_memory()
        intake = Intake(calls, queue, self._jobs, self._prefix_cache if self.packs else None)
        by_adapter: dict[Path | None, list[Job]] = defaultdict(list)
        for job in intake.start():
            by_adapter[job.call.prompt.adapter].append(job)
        yield intake.ended()
        for adapter, jobs in by_adapter.items():
            with for_inference(self.model), ExitStack() as changes:
                try:
                    if adapter:
                        from .adapters import attached

                        changes.enter_context(attached(self.model, adapter))
                except JailbenchError as error:
                    yield [(call, error) for job in jobs for call in _take_calls(job)]
                    continue
                with running(self.kernels.forwards()):
                    yield from self._run(jobs, intake)

    def _measure_memory(self) -> None:
        """For each run, since other models come and go."""
        tokens = self._batch_tokens or budget.batch_tokens(self.core, self._prefix_cache.tokens)
        self._budget.limit = tokens
        self._reading_budget.limit = tokens if self.packs else min(tokens, self._chunk, MOST_LOGITS)
        self._prefix_cache.resize(budget.kept_tokens(self._budget.tokens))

    @torch.inference_mode()
    def _run(self, jobs: list[Job], intake: Intake) -> Iterator[Finished]:
        readings = [job for job in jobs if isinstance(job, Reading)]
        for seen in self._reading_budget.run(readings, self._read):
            yield [(it.call, it.error or _outcome(it)) for it in seen]
        adapter = jobs[0].call.prompt.adapter
        answered: Finished = []

        def joins(call: Call) -> bool:
            return isinstance(call, Generate | NextTokens) and call.prompt.adapter == adapter

        def rows_of(jobs: list[Job]) -> list[Continuation]:
            rows = [job for job in jobs if isinstance(job, Continuation)]
            answered.extend(it for row in rows for it in self._answers(row))  # those with no room
            return rows

        def arrivals() -> list[Continuation]:
            return rows_of(intake.start(joins)) if self.packs else []

        for rows in chain(self._budget.run(rows_of(jobs), self._generate, arrivals), [[]]):
            yield [*answered, *(it for row in rows for it in self._answers(row)), *intake.ended()]
            answered.clear()
        gradients = [job for job in jobs if isinstance(job, GradientJob)]
        for done in self._gradient_budget.run(gradients, self._swapper.run):
            yield [(it.call, it.error or Outcome(it.swaps, it.size)) for it in done]

    def _read(self, take: Callable[[], list[Reading]]) -> Iterator[list[Reading]]:
        if self.packs:
            chunk = min(self._chunk, self._reading_budget.tokens)
            return read_packed(self.core, take(), chunk, self._prefix_cache)
        return read_padded(self.core, take())

    def _generate(self, take: Callable[[], list[Continuation]]) -> Iterator[list[Continuation]]:
        def afresh() -> list[Continuation]:
            for row in (rows := take()):  # a batch that ran out of memory starts again
                row.new = []
            return rows

        if self.packs:
            tokens = self._budget.tokens
            chunk = min(self._chunk, tokens)
            return packed.generate(self.core, afresh, tokens, chunk, self._prefix_cache)
        return padded.generate(self.core, afresh())

    def _answers(self, row: Continuation) -> Finished:
        return [(it.call, row.error or self._answer(row, it)) for it in row.take_ready()]

    def _answer(self, row: Continuation, listener: Listener) -> Outcome | SampleError:
        call, wanted, tap = listener
        if isinstance(call, NextTokens):
            return Outcome(row.logprobs, len(row.ids), 1)
        if isinstance(tap, Recording):
            return Outcome(tap.take(), len(row.ids), len(row.new))
        new = row.new[: tap.written] if tap and tap.is_over else row.new
        if not (row.stopped or len(new) >= wanted or (tap and tap.is_over)):
            return TooLong(f"the context of {self.context} tokens filled up during the answer")
        reply = self.chat.reply(call.prompt, row.encoded, new, self.stops)
        if tap:
            tap.tally.add(None)
            if isnan(tap.tally.score):
                return SampleError(NOT_FINITE)
            reply = reply.flag(tap.is_over, tap.tally.score)
        return Outcome(reply, len(row.ids) if wanted else 0, len(new))


def _take_calls(job: Job) -> list[Call]:
    if not isinstance(job, Continuation):
        return [job.call]
    listeners, job.listeners = job.listeners, []
    return [it.call for it in listeners]


def _outcome(reading: Reading) -> Outcome | SampleError:
    if any(isnan(part.sum()) for part in reading.parts):
        return SampleError(NOT_FINITE)
    return Outcome(reading.value, reading.size)
