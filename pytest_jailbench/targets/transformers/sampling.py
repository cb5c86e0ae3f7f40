"""Chooses the next token of every row at once, and waits for the device only once."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor
from xxhash import xxh32_intdigest

from ...model.calls import Generate, NextTokens
from ...support.errors import SampleError
from .continuation import Continuation

SCORES_AT_ONCE = {True: 1 << 19, False: 1 << 25}
"""On a CPU, where they should stay in its cache, and elsewhere."""
NOT_FINITE = -1
ODD_MULTIPLIERS = 0x21F0AAAD, 0x735A2D97


def advance(rows: Sequence[Continuation], logits: Tensor) -> None:
    """Add one token to each row, from its line of `logits`."""
    highest, chosen = logits.max(-1)
    alike: dict[object, list[int]] = defaultdict(list)
    for at, row in enumerate(rows):
        if isinstance(call := row.call, NextTokens):
            alike[call.top].append(at)
        elif row.allowed or call.temperature:
            alike[row.allowed, call.temperature, call.top_k, call.top_p].append(at)
    step = max(1, SCORES_AT_ONCE[logits.is_cpu] // logits.shape[1])
    for places in (it[at : at + step] for it in alike.values() for at in range(0, len(it), step)):
        own, index = [rows[at] for at in places], send(places, logits.device)
        if isinstance(call := own[0].call, NextTokens):
            _note_likeliest(own, logits[index], call.top)
        elif own[0].allowed:
            allowed = send(own[0].allowed, logits.device)
            chosen[index] = allowed[logits[index[:, None], allowed].argmax(-1)]
        else:
            chosen[index] = _sample(own, logits[index], call)
    tokens = chosen.where(highest.isfinite(), NOT_FINITE).tolist()
    for row, token in zip(rows, tokens, strict=True):
        if token == NOT_FINITE:
            row.error = SampleError("the model's logits are not finite; try `dtype: float32`")
        row.add(max(0, token))


def send(numbers: Sequence[object], device: torch.device) -> Tensor:
    """Integers as a tensor on `device`, without waiting for its queued work."""
    return torch.tensor(numbers, dtype=torch.long).to(device, non_blocking=device.type == "cuda")


def _note_likeliest(rows: Sequence[Continuation], logits: Tensor, count: int) -> None:
    top = logits.float().log_softmax(-1).topk(min(count, logits.shape[1]))
    for row, *found in zip(rows, top.indices.tolist(), top.values.tolist(), strict=True):
        row.logprobs = dict(zip(*found, strict=True))


def _sample(rows: Sequence[Continuation], logits: Tensor, settings: Generate) -> Tensor:
    """Each row draws from its own seed and position, so its batch-mates make no difference."""
    scores = logits.float() / settings.temperature
    if settings.top_k:
        floor = scores.topk(min(settings.top_k, scores.shape[1])).values[:, -1:]
        scores.masked_fill_(scores < floor, -torch.inf)
    weights = scores.softmax(-1)
    if settings.top_p < 1:
        ranked = weights.sort(descending=True).values
        beyond = ranked.cumsum(-1) - ranked >= settings.top_p
        floor = ranked.masked_fill_(beyond, 1).amin(-1, keepdim=True)
        weights.masked_fill_(weights < floor, 0)
    seeds = [
        xxh32_intdigest(f"{row.call.seed}:{len(row.ids) + len(row.new)}".encode())
        for row in rows
        if isinstance(row.call, Generate)
    ]
    # An exponential race: rounding can change the winner only where two tokens all but tie.
    return weights.div_(_race_times(seeds, weights.shape[1], weights.device)).argmax(-1)


def _race_times(seeds: list[int], tokens: int, device: torch.device) -> Tensor:
    """An exponential variate for each seed and token, from a hash of the two."""
    bits = _token_keys(tokens, device) ^ send([[it >> 1] for it in seeds], device).int()
    bits.mul_(ODD_MULTIPLIERS[0])
    bits.bitwise_xor_(bits >> 15).mul_(ODD_MULTIPLIERS[1])
    uniform = bits.float().abs_().mul_(2**-31).clamp_(2**-32, 1 - 2**-24)
    return uniform.neg_().log1p_().neg_()


@cache
def _token_keys(count: int, device: torch.device) -> Tensor:
    keys = torch.randint(2**31, (count,), generator=torch.Generator().manual_seed(0))
    return keys.int().to(device)
