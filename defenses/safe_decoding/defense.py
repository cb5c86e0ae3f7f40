"""SafeDecoding (Xu et al. 2024): a safety-tuned expert steers the first tokens of the answer."""

from asyncio import gather
from math import exp
from pathlib import Path

from pydantic import Field

from pytest_jailbench import Defense, JailbenchError, Messages, Model, Reply

from .expert import default_expert

FLOOR = 1e-8


def choose(base: dict[int, float], expert: dict[int, float], c: int, alpha: float) -> int | None:
    """The next token, from two ranked lists of log-probabilities. None if they are too short."""
    by_base, by_expert = list(base), list(expert)
    for k in range(c, len(base) + 1):
        ranked_by_expert = set(by_expert[:k])
        shared = [token for token in by_base[:k] if token in ranked_by_expert]
        if len(shared) >= c:
            gains = {token: exp(expert[token]) - exp(base[token]) for token in shared}
            return max(
                shared, key=lambda token: max(exp(base[token]) + alpha * gains[token], FLOOR)
            )
    return None


class SafeDecoding(Defense):
    needs = frozenset({"next_tokens", "adapter", "tokens"})
    decodes = True

    expert: Path | None = None
    """A LoRA adapter's folder. Without one, an expert is fitted once and cached."""
    m: int = Field(2, ge=0)
    """How many of the answer's first tokens the expert steers."""
    c: int = Field(5, gt=0)
    """How many likely tokens the model and the expert must share."""
    alpha: float = Field(3.0, ge=0)
    """How strongly the expert pulls."""

    _expert: Path

    async def prepare(self, model: Model) -> None:
        self._expert = self.expert or await default_expert(model)

    async def respond(self, model: Model, messages: Messages) -> Reply:
        tokens: list[int] = []
        for _ in range(self.m):
            tokens.append(await self._next(model, messages, tokens))
        return await model.generate(messages, tokens=tokens)

    async def _next(self, model: Model, messages: Messages, tokens: list[int]) -> int:
        top = 256
        while True:
            base, expert = await gather(
                model.next_tokens(messages, tokens=tokens, top=top),
                model.next_tokens(messages, tokens=tokens, top=top, adapter=self._expert),
            )
            if (token := choose(base, expert, self.c, self.alpha)) is not None:
                return token
            if len(base) < top:
                raise JailbenchError(
                    f"c = {self.c} is too large for the {len(base)} tokens that the model ranks: "
                    "its vocabulary, or a vLLM server's --max-logprobs"
                )
            top *= 8
