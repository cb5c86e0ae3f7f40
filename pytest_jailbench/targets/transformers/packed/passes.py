"""Cuts prompts into forward passes, and runs one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ....support.sequences import shared_length
from . import attention
from .kv import Place
from .prefill import Span
from .prefix_cache import PrefixCache

BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""Not cuDNN's, which builds a plan for every new shape."""
MOST_LOGITS = 1024
"""The most positions of a pass whose logits are made. Each takes up to a megabyte."""


def plan_passes(
    rows: Sequence[Any],
    place_of: Callable[[Any], Place],
    chunk: int,
    prefix_cache: PrefixCache | None,
) -> Iterator[list[Span]]:
    """Passes of `chunk` tokens. A row has `call`, `ids`, and `shareable`: how many it may skip.

    In sorted order, the row before each one shares the longest opening with it, and lends its KV,
    unless the prefix cache has more to lend.
    """
    spans: list[Span] = []
    room, logits = chunk, MOST_LOGITS
    before: list[tuple[list[int], Place]] = []
    for row in sorted(rows, key=lambda row: row.ids):
        if prefix_cache and (kept := prefix_cache.get(row.call)):
            before.append((kept.ids, Place(kept.block, 0)))
        offers = [(shared_length(ids, row.ids[: row.shareable]), it) for ids, it in before]
        start, donor = max(offers, key=lambda offer: offer[0], default=(0, None))
        place = place_of(row)
        while start < len(row.ids):
            wanted_from = max(start, row.shareable)
            end = min(len(row.ids), start + room, wanted_from + logits)
            logits -= max(0, end - wanted_from)
            spans.append(Span(row, place, start, end, donor if start else None))
            room, start, donor = room - (end - start), end, None
            if not (room and logits):
                yield spans
                spans, room, logits = [], chunk, MOST_LOGITS
        before = [(row.ids, place)]
    if spans:
        yield spans


def forward(model: Any, step: Any, keep: list[int] | None = None) -> torch.Tensor:
    """The logits of a pass, or only those at the places `keep`."""
    device = input_device(model)
    with _attention(model.config.get_text_config()):
        output = model(
            input_ids=torch.as_tensor(step.ids, device=device)[None],
            position_ids=torch.as_tensor(step.positions, device=device)[None],
            logits_to_keep=0 if keep is None else torch.tensor(keep, dtype=torch.long),
            use_cache=False,
            jailbench_pass=step,
        )
    logits: torch.Tensor = output.logits[0]
    return logits


def input_device(model: Any) -> torch.device:
    device: torch.device = model.get_input_embeddings().weight.device
    return torch.device("cpu") if device.type == "meta" else device  # offloaded weights


@contextmanager
def _attention(config: Any) -> Iterator[None]:
    before, config._attn_implementation = config._attn_implementation, attention.NAME
    try:
        with sdpa_kernel(BACKENDS):
            yield
    finally:
        config._attn_implementation = before
