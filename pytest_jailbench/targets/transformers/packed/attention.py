"""Attention over packed rows.

The model sees one long sequence with no padding. The function registered here hands each layer
to the pass, which alone knows where one row ends and the next begins.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

NAME = "jailbench_packed"


class Layer(NamedTuple):
    number: int
    scale: float | None
    window: int | None
    softcap: float | None
    sinks: Tensor | None
    """For each query head, the score of attending to nothing."""

    def scaled(self, query: Tensor) -> Tensor:
        scale: float = self.scale or query.shape[-1] ** -0.5
        return query * scale


def has_cpu_kernels(like: Tensor) -> bool:
    """float16 is left to SDPA, since its scores can overflow."""
    return like.is_cpu and like.dtype != torch.float16


def mask_for(positions: Tensor, length: int, window: int | None, like: Tensor) -> Tensor:
    """What to add to the scores of queries at `positions`, so that they see no later key."""
    distance = positions.to(like.device)[..., None] - torch.arange(length, device=like.device)
    hidden = (distance < 0) | (distance >= (window or length))
    return like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)


def attend(layer: Layer, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """Query heads come `scaled`, and folded onto their KV head, so the cache is never repeated.

    On a CPU, the two products of transformers' eager attention run twice as fast as SDPA.
    """
    if not layer.softcap and layer.sinks is None and not has_cpu_kernels(query):
        return scaled_dot_product_attention(query, key, value, mask, scale=1)
    return weights_of(layer, query @ key.mT, mask) @ value


def weights_of(layer: Layer, scores: Tensor, mask: Tensor) -> Tensor:
    if layer.softcap:
        scores = scores.div_(layer.softcap).tanh_().mul_(layer.softcap)
    scores.add_(mask)
    if layer.sinks is None:
        return scores.softmax(-1)
    rows, heads, queries, _ = scores.shape
    sinks = layer.sinks.view(heads, -1).to(scores.dtype)
    sinks = sinks.repeat(rows, 1, queries // sinks.shape[1])[..., None]
    return torch.cat([scores, sinks], -1).softmax(-1)[..., :-1]


def _packed_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: None, **options: Any
) -> tuple[Tensor, None]:
    layer = Layer(
        module.layer_idx,
        options.get("scaling"),
        options.get("sliding_window"),
        options.get("softcap"),
        options.get("s_aux"),
    )
    return options["jailbench_pass"].attend(layer, query, key, value), None


AttentionInterface.register(NAME, _packed_attention)
