"""Attention for rows of any length in one buffer, by the CUDA kernels that torch ships."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from ....support.progress import say


def attend_ragged(
    queries: Tensor, cache: Tensor, asking: Tensor, starts: Tensor, lengths: Tensor, scale: float
) -> Any:
    """Row n's queries, from `asking[n]`, see `lengths[n]` places of the cache from `starts[n]`."""
    (keys, values), most = cache, (len(queries) // len(lengths), cache.shape[1])
    if queries.dtype != torch.float32 and torch.cuda.get_device_capability(keys.device)[0] >= 8:
        options = {"scale": scale, "seqused_k": lengths}
        return torch.ops.aten._flash_attention_forward(
            queries, keys, values, asking, starts, *most, 0.0, False, False, **options
        )[0]
    given = queries[None], keys[None], values[None], None, asking, starts
    return torch.ops.aten._efficient_attention_forward(
        *given, *most, 0.0, 0, False, scale=scale, seqlen_k=lengths
    )[0][0]


def attend_row_by_row(
    queries: Tensor, cache: Tensor, asking: Tensor, starts: Tensor, lengths: Tensor, scale: float
) -> Tensor:
    """What the kernel must equal."""
    outputs = []
    for own, start, length in zip(queries.chunk(len(lengths)), starts, lengths, strict=False):
        keys, values = cache[:, start : start + length].transpose(1, 2).float()
        outputs.append((own.transpose(0, 1).float() @ keys.mT * scale).softmax(-1) @ values)
    return torch.cat(outputs, 1).transpose(0, 1).contiguous().to(queries.dtype)


@cache
def kernel_is_right(
    device: torch.device, dtype: torch.dtype, heads: int, folds: int, width: int
) -> bool:
    """The kernels are no public API. A wrong one would garble answers, which would look safe."""
    random = torch.Generator().manual_seed(0)
    runs = [(0, 1), (400, 300), (9, 17), (0, 1)]
    held = torch.full((2, 800, heads, width), torch.nan)
    for start, length in runs:
        held[:, start : start + length].normal_(generator=random)
    queries = torch.randn(len(runs) * folds, heads, width, generator=random)
    starts, lengths = zip(*runs, strict=True)
    bounds = [at * folds for at in range(len(runs) + 1)], [*starts, 0], lengths
    given: list[Any] = [it.to(device, dtype) for it in (queries, held)]
    given += [*(torch.tensor(it, dtype=torch.int32, device=device) for it in bounds), width**-0.5]
    try:
        if torch.allclose(attend_ragged(*given), attend_row_by_row(*given), atol=0.03, rtol=0):
            return True
    except (AttributeError, RuntimeError):
        pass
    say("torch's attention kernel failed its check on this card, so a slower one is used")
    return False
