"""Adds a token to every live row on a CUDA card, with one attention kernel for rows of any length.

Each row has a run of places in one buffer. A pass has a fixed number of rows and reads its
inputs from a fixed tensor, so it can be recorded as a CUDA graph, and played again.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..taps import tapped
from .attention import Layer
from .graphs import Graphs
from .kv import Place, Store
from .passes import forward, input_device
from .ragged_kernel import attend_ragged, kernel_is_right

SPARE = 1
"""The first place of the buffer belongs to the rows that only fill up a pass."""
WIDEST_HEAD = 256


def serves(model: Any) -> bool:
    config = model.config.get_text_config()
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    plain = not getattr(config, "attn_logit_softcapping", None) and config.model_type != "gpt_oss"
    on_cards = all(it.is_cuda for it in model.parameters()) and not torch.version.hip
    if not (plain and on_cards and not width % 8 and width <= WIDEST_HEAD):
        return False
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    shape = heads, config.num_attention_heads // heads, width
    cards = {it.device for it in model.parameters()}
    return all(kernel_is_right(card, model.dtype, *shape) for card in cards)


class Buffer(Store):
    """Keys and values as [2, place, head, width] by layer. A row's slot is its first place."""

    def __init__(self) -> None:
        self.layers: dict[int, Tensor] = {}
        self.size = 0

    def read(self, layer: int, slot: int, length: int) -> tuple[Tensor, ...]:
        return self.layers[layer][:, slot : slot + length].transpose(1, 2).unbind()

    def write(self, layer: int, slots: Tensor, positions: Tensor, *new: Tensor) -> None:
        if layer not in self.layers:
            self.layers[layer] = new[0].new_empty(2, self.size, *new[0].shape[1:])
        places = slots + positions
        for cache, own in zip(self.layers[layer], new, strict=True):
            cache.index_copy_(0, places, own)

    def rearrange(self, size: int, sources: Tensor) -> None:
        """Put the places `sources` first, in a buffer that may have another size."""
        for layer in list(self.layers):
            cache = self.layers[layer]
            kept = cache[:, sources.to(cache.device)]
            if size != self.size:
                cache = self.layers[layer] = cache.new_empty(2, size, *cache.shape[2:])
            cache[:, : len(sources)] = kept
        self.size = size


class RaggedDecoder:
    steps_to_refill = 0

    def __init__(self, model: Any, most_tokens: int) -> None:
        self._model, self._most = model, most_tokens
        self._buffer, self._graphs = Buffer(), Graphs(model)
        self._inputs: dict[int, Tensor] = {}
        self.places: list[Place] = []

    def add(self, rows: Sequence[Any]) -> None:
        end = self.places[-1].slot + self.places[-1].row.size if self.places else SPARE
        if end + sum(row.size for row in rows) > self._buffer.size:
            rows = [*(it.row for it in self.places), *rows]
            runs = (torch.arange(it.slot, it.slot + it.row.size) for it in self.places)
            size, needed = self._buffer.size, SPARE + sum(row.size for row in rows)
            if needed > size:
                size = max(needed, min(2 * needed, SPARE + self._most))
                self._graphs = Graphs(self._model)
            self._buffer.rearrange(size, torch.cat([torch.arange(SPARE), *runs]))
            self.places, end = [], SPARE
        for row in rows:
            self.places.append(Place(self._buffer, end, row))
            end += row.size

    def drop_finished(self) -> None:
        self.places = [it for it in self.places if not it.row.done]

    def step(self, layers: Sequence[int]) -> tuple[Tensor, dict[int, Tensor]]:
        """The logits of each row's last token, and its states in these layers."""
        count = len(self.places)
        size = 32 if count <= 32 else -(-count // 64) * 64
        if size not in self._inputs:
            self._inputs[size] = torch.empty(
                3, size, dtype=torch.long, device=input_device(self._model)
            )
        given = np.zeros((size, 3), np.int64)
        given[:count] = [
            (row.new[-1], len(row.ids) + len(row.new) - 1, slot) for _, slot, row in self.places
        ]
        self._inputs[size].copy_(torch.from_numpy(given.T.copy()), non_blocking=True)
        logits, seen = self._graphs.run((size, *layers), partial(self._pass, size, layers))
        return logits[:count], {layer: it[:count] for layer, it in seen.items()}

    def _pass(self, size: int, layers: Sequence[int]) -> tuple[Tensor, dict[int, Tensor]]:
        with tapped(self._model, layers) as seen:
            return forward(self._model, RaggedPass(self._buffer, *self._inputs[size])), seen


class RaggedPass:
    def __init__(self, buffer: Buffer, ids: Tensor, positions: Tensor, slots: Tensor) -> None:
        self._buffer, self.ids, self.positions, self._slots = buffer, ids, positions, slots
        self._plans: dict[Any, tuple[Tensor, ...]] = {}

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """The query heads of one KV head ask as if they were positions, so it is read once."""
        _, heads, count, width = key.shape
        folds = query.shape[1] // heads
        if (plan := self._plans.get((layer.window, key.device))) is None:
            plan = self._plans[layer.window, key.device] = self._plan(layer.window, folds, key)
        slots, positions, asking, starts, lengths = plan
        new = (it[0].transpose(0, 1) for it in (key, value))
        self._buffer.write(layer.number, slots, positions, *new)
        folded = query[0].unflatten(0, (heads, folds)).permute(2, 1, 0, 3).flatten(0, 1)
        cache = self._buffer.layers[layer.number]
        scale = layer.scale or width**-0.5
        output: Tensor = attend_ragged(folded.contiguous(), cache, asking, starts, lengths, scale)
        return output.view(count, folds, heads, width).transpose(1, 2).reshape(1, count, -1, width)

    def _plan(self, window: int | None, folds: int, like: Tensor) -> tuple[Tensor, ...]:
        slots, positions = self._slots.to(like.device), self.positions.to(like.device)
        lengths = (positions + 1).clamp_max(window or self._buffer.size)
        starts = torch.nn.functional.pad(slots + positions + 1 - lengths, (0, 1))
        asking = torch.arange(len(starts), device=like.device) * folds
        return slots, positions, asking.int(), starts.int(), lengths.int()
