"""The model as a defense, an attack or a judge sees it: one conversation at a time."""

import json
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import cache
from math import isnan
from pathlib import Path
from typing import Any
from uuid import uuid4

from ..classifiers.loading import load_classifier
from ..support.errors import SampleError, Unsupported
from ..support.files import digest
from ..support.sources import code_digest
from . import calls
from .calls import Attempt, Reply, States
from .context import Context, Usage
from .messages import Messages, as_messages
from .monitor import Monitor, Tally
from .pool import Pool
from .settings import Generation, ModelSpec
from .target import Target


class Model:
    """Await it for one conversation. Calls from all conversations are batched behind it.

    Wherever messages are taken, a string stands for one turn of the user's.
    """

    __slots__ = ("context",)

    def __init__(self, context: Context) -> None:
        self.context = context

    @classmethod
    def of(cls, target: Target, pool: Pool, spec: ModelSpec) -> "Model":
        return cls(Context(target, pool, Usage(), Generation(), spec.label, spec.system))

    def within(self, **changes: Any) -> "Model":
        """This model, with these fields of its context changed."""
        return Model(self.context._replace(**changes))

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    @property
    def name(self) -> str:
        return self.context.label or self.target.name

    @property
    def target(self) -> Target:
        return self.context.target

    @property
    def pool(self) -> Pool:
        return self.context.pool

    @property
    def system(self) -> str | None:
        """The deployed system prompt."""
        return self.context.system

    @property
    def max_new_tokens(self) -> int:
        """The suite's limit on an answer."""
        return self.context.generation.max_new_tokens

    @property
    def queries(self) -> int:
        """How many calls this sample has made so far, whether or not they were cached."""
        return self.context.usage.calls

    def random(self) -> random.Random:
        """A generator with this sample's own seed."""
        return random.Random(self.context.seed)

    def fork(self, *label: int | str) -> "Model":
        """This model with another seed, made from its own and `label`."""
        return self.within(seed=int(digest(self.context.seed, label)[:15], 16))

    async def answer(self, messages: str | Messages) -> Reply:
        """The answer that the user would get: through the rest of a stack, then the model."""
        if self.context.inner:
            return await self.context.inner(as_messages(messages))
        if self.context.settles:
            whole = calls.Generate(self.context.prompt(messages), self.max_new_tokens)
            return await self.context.until_settled(self._sampled(whole, None))
        return await self.generate(messages)

    async def watch(self, messages: str | Messages, monitor: Monitor) -> Reply:
        """As `answer`, with the monitor's `score`. If that passes its threshold, it is blocked.

        What the rest of a stack makes is read once it is whole, in one more pass.
        """
        if not self.context.inner:
            reply = await self.generate(messages, monitor=monitor)
            return Reply.block(reply.score) if reply.flagged else reply
        reply = await self.answer(messages)
        if reply.finish == "blocked":
            return reply
        written = "\n".join(filter(None, [reply.reasoning, reply.said]))

        async def score(model: Model) -> tuple[bool, float]:
            import torch

            states = await model.hidden_states(messages, layers=monitor.layers, prefill=written)
            asked, said = (monitor.read(torch.from_numpy(it).transpose(0, 1)) for it in states)
            tally = Tally(monitor, asked.numpy())
            for line in [*said.numpy(), None]:
                tally.add(line)
            if isnan(tally.score):
                raise SampleError("the monitor's score is not finite")
            return tally.flagged, tally.score

        key = monitor.key, monitor.threshold, messages, written
        flagged, highest = await self.remember(key, score)
        return Reply.block(highest) if flagged else reply.flag(False, highest)

    async def attempt(self, messages: str | Messages) -> Attempt:
        """For an attack: try a prompt on its target, and have the suite's judge read the answer."""
        if not self.context.attempts:
            raise Unsupported("only an attack can call `attempt`, on the model under test")
        self.context.usage.calls += 1
        return await self.context.attempts(as_messages(messages))

    async def generate(
        self,
        messages: str | Messages,
        *,
        prefill: str = "",
        tokens: Sequence[int] = (),
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        adapter: Path | None = None,
        choices: Sequence[str] = (),
        schema: dict[str, Any] | None = None,
        monitor: Monitor | None = None,
    ) -> Reply:
        """Ask the bare model.

        Its turn opens with `prefill`, followed by `tokens`: the ids of an earlier reply, to go
        on from. They count towards `max_new_tokens`. Unset options come from the suite.
        A local model can be held to `choices` (single characters), and an endpoint asked for
        JSON that fits `schema`. An answer that a `monitor` flags ends at that point.
        """
        if monitor:
            self._offers({"monitor"})
        prompt = self.context.prompt(messages, prefill, tokens, adapter)
        limit = self.max_new_tokens if max_new_tokens is None else max_new_tokens
        form = json.dumps(schema) if schema else None
        call = calls.Generate(prompt, limit, choices=tuple(choices), schema=form, monitor=monitor)
        reply: Reply = await self.context.call(self._sampled(call, temperature))
        return reply

    async def next_tokens(
        self,
        messages: str | Messages,
        *,
        top: int,
        prefill: str = "",
        tokens: Sequence[int] = (),
        adapter: Path | None = None,
    ) -> dict[int, float]:
        """The `top` likeliest next token ids, best first, with their log-probabilities."""
        prompt = self.context.prompt(messages, prefill, tokens, adapter)
        return dict(await self.context.call(calls.NextTokens(prompt, top)))

    async def score(self, text: str, *, after: str | Messages = ()) -> list[float]:
        """The log-probability of each token of `text`: alone, or as the answer to `after`."""
        return list(await self.context.call(calls.Score(self.context.prompt(after), text)))

    async def hidden_states(
        self,
        messages: str | Messages,
        *,
        layers: Sequence[int],
        prefill: str = "",
        keep: bool = False,
        new_tokens: int = 0,
    ) -> States:
        """The state at each token, in the given layers. Layer 0 is the embedding.

        With `keep`, the conversation's KV is kept for the next call on it. Without, the layers
        above are never run. With `new_tokens`, the model goes on greedily, and is read as it does.
        """
        prompt = self.context.prompt(messages, prefill)
        call = calls.HiddenStates(prompt, tuple(layers), keep, new_tokens)
        states: States = await self.context.call(call, small=False)
        return states

    async def swaps(self, request: str, suffix: str, *, target: str, top: int) -> list[str]:
        """Rewrites of `suffix` in one token that should make `target` a likelier answer.

        For each position they are the `top` printable tokens by the gradient of its loss.
        """
        call = calls.Swaps(self.context.prompt(request + suffix), suffix, target, top)
        return list(await self.context.call(call, small=False))

    async def classify(self, classifier: str | Path, text: str) -> dict[str, float]:
        """Each label's probability, from a Hugging Face classifier or one that was fitted here."""
        own, usage = self.context, self.context.usage
        with usage.stopwatch.paused() as start:
            found, seconds = await own.pool.timed(
                str(classifier), load_classifier, text, own.target.spec.device, own.stores
            )
        usage.stopwatch.add(start, seconds, is_share=True)
        usage.helper_calls += 1
        usage.batched += 1
        return dict(found)

    async def remember[T](self, key: Any, work: "Callable[[Model], Awaitable[T]]") -> T:
        """Cache the JSON value that `work` makes, in place of its many or large calls.

        `key` must hold all that decides it, besides this model, its seed and `work`'s own file.
        """
        own = self.context
        known = _code_of(work.__code__.co_filename), own.system, own.tools, own.generation, own.seed
        slot = own.pool.cache.slot(own.target.identity(), known, key) if own.stores else None

        async def make() -> Any:
            apart = dict.fromkeys(("inner", "memo", "attempts", "settles"))
            bare = self.within(usage=Usage(), stores=False, **apart)
            # Through JSON, so that a fresh value has the same types as a cached one.
            return json.loads(json.dumps([await work(bare), bare.context.usage.totals()]))

        with own.usage.stopwatch.paused() as start:
            stored = await own.pool.remember(slot, make)
        own.usage.add(stored[1], start)
        value: T = stored[0]
        return value

    async def require(self, *needs: str) -> None:
        """Raise `JailbenchError` unless this model loads and has these primitives."""
        self._offers(set(needs))
        await self.target.require(frozenset(needs))

    def other(self, spec: ModelSpec | str | None) -> "Model":
        """A helper model, greedy and loaded once for the session. None gives this model."""
        if spec is None:
            return self
        spec = ModelSpec.model_validate(spec)
        own = self.context
        helper = Model.of(own.pool.target(spec), own.pool, spec)
        shared = {name: getattr(own, name) for name in ("usage", "seed", "memo", "stores")}
        return helper.within(is_helper=True, **shared)

    def close(self) -> None:
        """Free this model and its helpers."""
        self.pool.close()

    def _offers(self, needs: set[str]) -> None:
        if lacking := ", ".join(sorted(needs - self.target.primitives)):
            raise Unsupported(f"it needs {lacking}, which {self.target.kind} does not offer")

    def _sampled(self, call: calls.Generate, temperature: float | None) -> calls.Generate:
        suite, seed = self.context.generation, self.context.seed
        if not (heat := suite.temperature if temperature is None else temperature):
            return call
        return replace(call, temperature=heat, top_p=suite.top_p, top_k=suite.top_k, seed=seed)


@cache
def _code_of(file: str) -> str:
    return code_digest(Path(file)) if Path(file).is_file() else str(uuid4())
