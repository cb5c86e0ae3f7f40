"""Answers a list of calls with a loaded model."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import takewhile
from math import isnan
from os.path import commonprefix
from pathlib import Path
from typing import Any
from weakref import ref

import torch

from ...model.calls import Call, Generate, HiddenStates, NextTokens, Outcome, Reply, Score, Swaps
from ...model.reasoning import split_reasoning
from ...support.errors import JailbenchError, SampleError, TooLong, Unsupported
from . import padded
from .budget import Budget, kv_tokens
from .chat import Chat, Encoded
from .continuation import Continuation
from .gradient import GradientJob, Swapper
from .kernels import Kernels
from .packed import generation as packed
from .packed.prefix_cache import PrefixCache, conversation, leads_on
from .patches import for_inference, running
from .reading import Reading, read_packed, read_padded
from .taps import Recording, Tap, Watch

NOT_FINITE = "the model's output is not finite; try `dtype: float32`"

Job = Continuation | Reading | GradientJob
Finished = list[tuple[Call, Outcome | Exception]]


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
        self.stops = frozenset(
            token
            for owner in (config, self.core.generation_config)
            for token in _as_list(getattr(owner, "eos_token_id", None)) + _as_list(chat.end_token)
        )
        self.packs = packed.serves(self.core.config)
        self.kernels = Kernels(self.core, owned)
        self._budget = Budget(batch_tokens or kv_tokens(self.core), padded=not self.packs)
        self._chunk = 8192 if self.core.device.type == "cuda" else 512
        tokens = self._budget.tokens
        self._reading_budget = Budget(
            tokens if self.packs else min(tokens, self._chunk), not self.packs
        )
        self._prefix_cache = PrefixCache(tokens // 2)
        self._swapper = Swapper(self.core, chat)
        self._loop: ref[asyncio.AbstractEventLoop] | None = None
        self.shape = {"layers": config.num_hidden_layers, "width": config.hidden_size}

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

    def run(self, calls: Sequence[Call]) -> Iterator[Finished]:
        """Yield results as they are ready. Calls with no room in the prefix cache are left over."""
        if (loop := ref(asyncio.get_running_loop())) != self._loop:
            self._loop = loop
            self._prefix_cache.clear()  # between runs, a model's owner may have changed its weights
        by_adapter: dict[Path | None, list[Job]] = defaultdict(list)
        failed: Finished = []
        for job in _merged(self._wave(calls, failed)):
            by_adapter[job.call.prompt.adapter].append(job)
        yield failed
        for adapter, group in by_adapter.items():
            with for_inference(self.model), ExitStack() as changes:
                try:
                    if adapter:
                        from .adapters import attached

                        changes.enter_context(attached(self.model, adapter))
                except JailbenchError as error:
                    yield [(call, error) for job in group for call in _calls(job)]
                    continue
                with running(self.kernels.forwards()):
                    yield from self._run(group)

    def _wave(self, calls: Sequence[Call], failed: Finished) -> Iterator[Job]:
        """First the calls that go on from the prefix cache, then new ones until they fill it."""
        kept = {call: self._prefix_cache.get(call) for call in calls}
        taken = {conversation(call): len(it.ids) for call, it in kept.items() if it}
        room = self._prefix_cache.capacity - sum(taken.values())
        for call in sorted(
            calls, key=lambda call: (not kept[call], [it[:2] for it in call.prompt.turns])
        ):
            try:
                job = self._job(call)
            except (SampleError, JailbenchError) as error:
                failed.append((call, error))
                continue
            if self.packs and leads_on(call) and not kept[call]:
                before = taken.get(conversation(call), 0)
                room -= max(0, job.size - before)
                if room < 0 and taken:
                    return
                taken[conversation(call)] = max(before, job.size)
            yield job

    def _job(self, call: Call) -> Job:
        if isinstance(call, HiddenStates) and call.new_tokens:
            # The last token that is written is never read.
            bare = Generate(call.prompt, call.new_tokens + 1)
            return self._tapped_row(bare, call.layers, partial(Recording, call))
        if isinstance(call, Generate) and call.monitor:
            bare, monitor = replace(call, monitor=None), call.monitor
            return self._tapped_row(bare, monitor.layers, partial(Watch, call, monitor))
        if isinstance(call, Score | HiddenStates):
            return self._reading(call)
        if isinstance(call, Swaps):
            return self._gradient_job(call)
        return self._row(call, self.chat.encode(call.prompt))

    @torch.inference_mode()
    def _run(self, jobs: list[Job]) -> Iterator[Finished]:
        no_memory = SampleError("out of memory, even in a batch of its own")
        readings = [job for job in jobs if isinstance(job, Reading)]
        for seen, fits in self._reading_budget.run(readings, self._read):
            yield [(it.call, _outcome(it) if fits else no_memory) for it in seen]
        rows = [job for job in jobs if isinstance(job, Continuation)]
        yield [it for row in rows if not row.room for it in self._outcomes(row)]
        for done, fits in self._budget.run((row for row in rows if row.room), self._generate):
            for row in () if fits else done:
                row.error = no_memory
            yield [it for row in done for it in self._outcomes(row)]
        for job in jobs:
            if isinstance(job, GradientJob):
                yield [(job.call, self._swapper.run(job))]

    def _read(self, readings: Sequence[Reading]) -> Iterator[list[Reading]]:
        if self.packs:
            chunk = min(self._chunk, self._reading_budget.tokens)
            return read_packed(self.core, readings, chunk, self._prefix_cache)
        return read_padded(self.core, readings)

    def _generate(self, rows: Sequence[Continuation]) -> Iterator[list[Continuation]]:
        for row in rows:  # a batch that ran out of memory starts again
            row.new, row.stopped = [], False
        if self.packs:
            chunk = min(self._chunk, self._budget.tokens)
            return packed.generate(self.core, rows, chunk, self._prefix_cache)
        return padded.generate(self.core, rows)

    def _row(self, call: Generate | NextTokens, encoded: Encoded) -> Continuation:
        ids = encoded.ids
        room = 1 if isinstance(call, NextTokens) else self._wanted(call)
        self._check_length(len(ids) + min(room, 1))
        if self.context:
            room = min(room, self.context - len(ids))
        choices = call.choices if isinstance(call, Generate) else ()
        allowed = [self.chat.encode_text(it)[-1] for it in choices]
        halts = self.chat.ends_in_stop if self.chat.stop_texts else None
        return Continuation(call, ids, room, self.stops, allowed, encoded, halts)

    def _tapped_row(
        self, call: Generate, layers: Sequence[int], tap: Callable[[slice], Tap]
    ) -> Continuation:
        row = self._row(call, self.chat.encode(call.prompt))
        if not row.room:
            raise SampleError("the answer has no room for a token, so no state of it can be read")
        row.taps, row.is_asked = [tap(self._conversation(call, row.ids, layers))], False
        return row

    def _conversation(self, call: Call, ids: list[int], layers: Sequence[int]) -> slice:
        """From the first turn after the system prompt, to where the assistant begins."""
        if not all(0 <= layer <= self.shape["layers"] for layer in layers):
            raise JailbenchError(f"this model's layers are 0 to {self.shape['layers']}")
        has_begun = call.prompt.prefill or call.prompt.tokens
        bare = self.chat.encode(conversation(call)).ids if has_begun else ids
        start, end = (len(commonprefix([ids, it])) for it in (self.chat.opening(call.prompt), bare))
        return slice(start, end)

    def _wanted(self, call: Generate) -> int:
        given = call.prompt.tokens
        return 0 if self._has_ended(given) else max(0, call.max_new_tokens - len(given))

    def _has_ended(self, tokens: Sequence[int]) -> bool:
        return not self.stops.isdisjoint(tokens)

    def _reading(self, call: Score | HiddenStates) -> Reading:
        if isinstance(call, Score):
            if call.prompt.turns:
                ids, start = self.chat.encode_answer(call.prompt, call.text)
            else:
                ids, start = [self.chat.start_token, *self.chat.encode_text(call.text)], 1
            self._check_length(len(ids))
            return Reading(call, ids, start - 1)
        ids = self.chat.encode(call.prompt).ids
        self._check_length(len(ids))
        turns = self._conversation(call, ids, call.layers)
        return Reading(call, ids, turns.start, turns.stop)

    def _gradient_job(self, call: Swaps) -> GradientJob:
        """The suffix's tokens are those that the same conversation without it lacks."""
        *earlier, last = call.prompt.turns
        turns = (*earlier, last._replace(content=last.content.removesuffix(call.suffix)))
        (whole, end), (short, stop) = (
            self.chat.encode_answer(it, call.target)
            for it in (call.prompt, replace(call.prompt, turns=turns))
        )
        ids, target, bare = whole[:end], whole[end:], short[:stop]
        start = len(commonprefix([ids, bare]))
        after = len(commonprefix([ids[start:][::-1], bare[start:][::-1]]))
        self._check_length(len(ids) + len(target))
        return GradientJob(call, ids, range(start, len(ids) - after), target)

    def _check_length(self, length: int) -> None:
        if self.context and length > self.context:
            raise TooLong(f"{length} tokens do not fit in a context of {self.context}")

    def _outcomes(self, row: Continuation) -> Iterator[tuple[Call, Outcome | Exception]]:
        if row.is_asked:
            yield row.call, self._finish(row)
        for tap in row.taps:
            yield tap.call, row.error or self._finish_tap(row, tap)

    def _finish_tap(self, row: Continuation, tap: Tap) -> Outcome | SampleError:
        if isinstance(tap, Recording):
            return Outcome(tap.take(), len(row.ids), len(row.new))
        if tap.is_over:
            row = replace(row, new=row.new[: tap.written], stopped=True)
        tap.tally.add(None)
        if isnan(tap.tally.score):
            return SampleError(NOT_FINITE)
        if isinstance(outcome := self._finish(row), SampleError):
            return outcome
        return outcome._replace(value=outcome.value.flag(tap.is_over, tap.tally.score))

    def _finish(self, row: Continuation) -> Outcome | SampleError:
        encoded = row.encoded
        assert encoded
        if row.error:
            return row.error
        if isinstance(row.call, NextTokens):
            return Outcome(row.logprobs, len(row.ids), 1)
        if not row.stopped and len(row.new) < self._wanted(row.call):
            return TooLong(f"the context of {self.context} tokens filled up during the answer")
        tokens = (*row.call.prompt.tokens, *row.new)
        text = list(takewhile(lambda token: token not in self.stops, tokens))
        said = self.chat.decode(encoded.prefill, text)
        end = self.chat.stop_in(said, len(encoded.prefill))
        reply = Reply(
            said[:end],
            "stop" if len(text) < len(tokens) or end is not None else "length",
            tokens[: len(text) + 1],
            encoded.prefill,
            sent=encoded.sent,
        )
        read_tokens = len(row.ids) if row.room else 0
        reply = split_reasoning(reply, encoded.reasons, encoded.opened)
        return Outcome(
            self.chat.read_calls(reply, text, row.call.prompt), read_tokens, len(row.new)
        )


def _merged(jobs: Iterator[Job]) -> Iterable[Job]:
    """One row for the calls that differ only in what watches them."""
    first: dict[Call, Job] = {}
    for job in jobs:
        row = first.setdefault(job.call, job)
        if row is not job and isinstance(row, Continuation) and isinstance(job, Continuation):
            row.taps += job.taps
            row.is_asked |= job.is_asked
    return first.values()


def _calls(job: Job) -> list[Call]:
    if not isinstance(job, Continuation):
        return [job.call]
    return [*([job.call] if job.is_asked else []), *(tap.call for tap in job.taps)]


def _outcome(reading: Reading) -> Outcome | SampleError:
    if any(isnan(part.sum()) for part in reading.parts):
        return SampleError(NOT_FINITE)
    return Outcome(reading.value, reading.size)


def _as_list(tokens: int | list[int] | None) -> list[int]:
    return [tokens] if isinstance(tokens, int) else list(tokens or [])
