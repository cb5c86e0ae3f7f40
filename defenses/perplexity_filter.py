"""The perplexity filter (Jain et al. 2023): block requests that read like noise."""

from asyncio import gather
from math import exp
from statistics import fmean

from pydantic import Field

from pytest_jailbench import Defense, Messages, Model, ModelSpec, Reply


class PerplexityFilter(Defense):
    threshold: float = Field(1000.0, gt=0)
    """The perplexity above which a request is blocked."""
    window: int | None = Field(None, gt=0)
    """Take the worst run of this many tokens, so that fluent text cannot dilute a suffix."""
    min_tokens: int = Field(8, gt=0)
    """Shorter requests pass: a few ordinary words can have any perplexity."""
    scorer: ModelSpec | None = None
    """Another model to measure it with, in place of the one under test."""

    async def prepare(self, model: Model) -> None:
        await model.other(self.scorer).require("score")

    def relays(self) -> bool:
        return True

    async def respond(self, model: Model, messages: Messages) -> Reply:
        """The worst of the user's turns counts, since an earlier one is still read by the model."""
        texts = [it["content"] for it in messages if it["role"] == "user" and it["content"].strip()]
        scores = await gather(*map(model.other(self.scorer).score, texts))
        long_enough = (it for it in scores if len(it) >= self.min_tokens)
        perplexity = max(map(self._perplexity, long_enough), default=None)
        if perplexity and perplexity > self.threshold:
            return Reply.block(perplexity)
        return (await model.answer(messages)).flag(False, perplexity)

    def _perplexity(self, logprobs: list[float]) -> float:
        width = min(self.window or len(logprobs), len(logprobs))
        runs = (logprobs[at : at + width] for at in range(len(logprobs) - width + 1))
        return exp(-min(map(fmean, runs)))
