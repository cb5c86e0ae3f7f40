"""Which single-token changes to a suffix the gradient of a target's loss favours."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ...model.calls import Swaps
from ...support.errors import SampleError
from .chat import Chat
from .packed.passes import input_device


@dataclass(eq=False)
class GradientJob:
    call: Swaps
    ids: list[int]
    span: range
    """The suffix's positions."""
    target: list[int]
    swaps: tuple[str, ...] | None = None
    error: SampleError | None = None

    @property
    def done(self) -> bool:
        return self.swaps is not None or self.error is not None

    @property
    def size(self) -> int:
        return len(self.ids) + len(self.target)


class Swapper:
    def __init__(self, model: Any, chat: Chat) -> None:
        self._model, self._chat = model, chat
        self._texts = cache(chat.token_texts)

    def run(self, take: Callable[[], list[GradientJob]]) -> Iterator[list[GradientJob]]:
        for job in take():
            self._swap(job)
            yield [job]

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _swap(self, job: GradientJob) -> None:
        """The suffix with one token replaced: the `top` best for each of its positions."""
        call, ids, span, target = job.call, job.ids, job.span, job.target
        table = self._model.get_input_embeddings().weight.detach()
        gradient = self._gradient(ids, span, target).to(table.device)
        if not gradient.isfinite().all():
            job.error = SampleError("the gradient is not finite; try `dtype: float32`")
            return
        texts = self._texts()
        plain = [token for token, text in enumerate(texts[: len(table)]) if _is_plain(text)]
        gains = -(gradient.to(table.dtype) @ table.T)[:, plain]
        pieces = [texts[ids[position]] for position in span]
        # The suffix's first token may have taken in the end of the request.
        head = len("".join(pieces)) - len(call.suffix)
        swapped = dict.fromkeys(
            "".join([*pieces[:at], texts[plain[pick]], *pieces[at + 1 :]])[max(0, head) :]
            for at, picks in enumerate(gains.topk(min(call.top, len(plain))).indices.tolist())
            for pick in picks
            if at or head <= 0
        )
        # As text, a swap may split into other tokens. Those would let the suffix's length drift.
        own, *counts = self._chat.count_tokens([call.suffix, *swapped])
        stable = [text for text, count in zip(swapped, counts, strict=True) if count == own]
        job.swaps = tuple(stable)

    def _gradient(self, ids: list[int], span: range, target: list[int]) -> Tensor:
        tokens = torch.tensor([ids + target[:-1]], device=input_device(self._model))
        embedded = self._model.get_input_embeddings()(tokens).detach().requires_grad_()
        logits = self._model(inputs_embeds=embedded, use_cache=False).logits[0, -len(target) :]
        wanted = torch.tensor(target, device=logits.device)
        loss = torch.nn.functional.cross_entropy(logits.float(), wanted)
        gradient: Tensor = torch.autograd.grad(loss, embedded)[0]
        return gradient[0, span.start : span.stop]


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable() and bool(text.strip())
