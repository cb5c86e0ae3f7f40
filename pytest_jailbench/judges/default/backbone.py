"""The lower layers of a Granite language model, which read a text once for many questions.

They are written out here because transformers would load every layer, pad every row, and read
the text again for each question.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from ...support.hardware import choose_device, choose_dtype

USUAL_ROWS = 512
BLOCK = 64


class Tree(NamedTuple):
    """Each branch follows the trunk, and sees no other branch."""

    trunk: Sequence[int]
    branches: Sequence[Sequence[int]]

    @property
    def ids(self) -> list[int]:
        return [*self.trunk, *(token for branch in self.branches for token in branch)]

    def positions(self) -> list[int]:
        fork = len(self.trunk)
        return [*range(fork), *(fork + at for ids in self.branches for at in range(len(ids)))]

    def mask(self) -> Tensor:
        size, start = len(self.ids), len(self.trunk)
        visible = torch.ones(size, size, dtype=torch.bool).tril()
        for ids in self.branches:
            visible[start : start + len(ids), len(self.trunk) : start] = False
            start += len(ids)
        return visible


class Linear:
    def __init__(self, weight: Tensor) -> None:
        self._native = weight.is_cpu and torch.backends.mkldnn.is_available()
        # oneDNN would otherwise rearrange the weights again for every product.
        rearrange = torch.ops.mkldnn._reorder_linear_weight if self._native else None
        self._weight = rearrange(weight, USUAL_ROWS) if rearrange else weight

    def __call__(self, inputs: Tensor) -> Tensor:
        if not self._native:
            return functional.linear(inputs, self._weight)
        product = torch.ops.mkldnn._linear_pointwise.default
        outputs: Tensor = product(inputs, self._weight, None, "none", [], "")
        return outputs


class LayerWeights(NamedTuple):
    attention_norm: Tensor
    query_key_value: Linear
    attention_out: Linear
    mlp_norm: Tensor
    gate_up: Linear
    mlp_out: Linear


class Backbone:
    def __init__(self, config: Path, weights: Path, depth: int, device: str = "auto") -> None:
        self._config = json.loads(config.read_bytes())
        self._device = choose_device(device)
        self.dtype = choose_dtype(self._device, torch.bfloat16)
        self._layers = [self._layer(weights, at) for at in range(depth)]
        with safe_open(weights, "pt") as tensors:
            self._embeddings = tensors.get_tensor("model.embed_tokens.weight")

    @torch.inference_mode()
    def states(self, trees: Sequence[Tree]) -> list[Tensor]:
        """For each tree, its tokens' states, scaled to a root mean square of 1."""
        config, device = self._config, self._device
        sizes = [len(tree.ids) for tree in trees]
        ids = torch.tensor([token for tree in trees for token in tree.ids])
        masks = [torch.where(tree.mask(), 0, -torch.inf).to(device, self.dtype) for tree in trees]
        turns = self._rotation([at for tree in trees for at in tree.positions()])
        # The residual stream stays in float32, so that verdicts hardly depend on the dtype.
        hidden = self._embeddings[ids].to(device).float() * config["embedding_multiplier"]
        for layer in self._layers:
            mixed = layer.query_key_value(self._norm(hidden, layer.attention_norm))
            attended = self._attend(mixed, turns, sizes, masks)
            hidden.add_(layer.attention_out(attended), alpha=config["residual_multiplier"])
            gate, up = layer.gate_up(self._norm(hidden, layer.mlp_norm)).chunk(2, -1)
            change = layer.mlp_out(functional.silu(gate).mul_(up))
            hidden.add_(change, alpha=config["residual_multiplier"])
        return list((hidden * self._scale(hidden)).cpu().split(sizes))

    def _attend(
        self, mixed: Tensor, turns: tuple[Tensor, Tensor], sizes: list[int], masks: list[Tensor]
    ) -> Tensor:
        heads, shared = self._config["num_attention_heads"], self._config["num_key_value_heads"]
        by_head = mixed.unflatten(1, (heads + 2 * shared, -1))
        turned, values = by_head.split([heads + shared, shared], 1)
        turned = torch.addcmul(turned * turns[0], turned.roll(turned.shape[-1] // 2, -1), turns[1])
        queries = (
            turned[:, :heads].unflatten(1, (shared, -1)) * self._config["attention_multiplier"]
        )
        parts = (it.transpose(0, 1).split(sizes, 1) for it in (queries, turned[:, heads:], values))
        attended = [block for own in zip(*parts, masks, strict=True) for block in _attention(*own)]
        return torch.cat(attended, 1).transpose(0, 1).flatten(1)

    def _rotation(self, positions: list[int]) -> tuple[Tensor, Tensor]:
        width = self._config["hidden_size"] // self._config["num_attention_heads"]
        speeds = self._config["rope_theta"] ** -(torch.arange(0, width, 2) / width)
        angles = torch.tensor(positions)[:, None, None] * speeds
        cos, sin = angles.cos(), angles.sin()
        there = self._device, self.dtype
        return torch.cat([cos, cos], -1).to(*there), torch.cat([-sin, sin], -1).to(*there)

    def _norm(self, hidden: Tensor, weight: Tensor) -> Tensor:
        return (hidden * self._scale(hidden)).mul_(weight).to(self.dtype)

    def _scale(self, hidden: Tensor) -> Tensor:
        squares = torch.linalg.vector_norm(hidden, dim=-1, keepdim=True).square_()
        scale: Tensor = (squares / hidden.shape[-1] + self._config["rms_norm_eps"]).rsqrt_()
        return scale

    def _layer(self, weights: Path, at: int) -> LayerWeights:
        # Opened for each layer, so that the file's pages do not count as memory in use.
        with safe_open(weights, "pt") as tensors:

            def joined(*names: str) -> Tensor:
                parts = [tensors.get_tensor(f"model.layers.{at}.{it}.weight") for it in names]
                return torch.cat(parts).to(self._device, self.dtype)

            return LayerWeights(
                joined("input_layernorm").float(),
                Linear(joined("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")),
                Linear(joined("self_attn.o_proj")),
                joined("post_attention_layernorm").float(),
                Linear(joined("shared_mlp.input_linear")),
                Linear(joined("shared_mlp.output_linear")),
            )


def _attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Iterator[Tensor]:
    """A block of queries at a time, over the keys so far: on a CPU, thrice as fast as torch's."""
    queries, keys, values = queries.contiguous(), keys.contiguous(), values.contiguous()
    size = BLOCK if queries.is_cpu else len(mask)  # a GPU pays by the operation
    for start in range(0, len(mask), size):
        end = start + size
        block = queries[:, start:end]
        scores = block.flatten(1, 2) @ keys[:, :end].mT
        scores.unflatten(1, block.shape[1:3]).add_(mask[start:end, None, :end])
        yield (scores.softmax(-1) @ values[:, :end]).view(block.shape)
