"""Adds a token to every live row, with the KV in blocks of rows of like length."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..taps import tapped
from .attention import Layer, attend, has_cpu_kernels, mask_for, weights_of
from .kv import GROWTH, Block, Place
from .passes import forward

MOST_FOLDS_TO_SUM = 4
BLOCK_SPREAD = 1.3
STEPS_A_BLOCK = 3


class BlockDecoder:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._blocks: list[Block] = []

    @property
    def places(self) -> list[Place]:
        return [Place(it, slot, row) for it in self._blocks for slot, row in enumerate(it.rows)]

    @property
    def steps_to_refill(self) -> int:
        """Each refill adds a block, and each block adds to the time of every step."""
        return STEPS_A_BLOCK * len(self._blocks)

    def add(self, rows: Sequence[Any]) -> None:
        """Rows share a block if they are alike in length halfway through their answers."""
        for block in self._blocks:
            block.shrink()
        longest = 0
        for row in sorted(rows, key=lambda row: -len(row.ids) - row.size):
            if not longest or (len(row.ids) + row.size) * BLOCK_SPREAD < longest:
                self._blocks.append(Block([], 0))
                longest = len(row.ids) + row.size
            last = self._blocks[-1]
            last.rows.append(row)
            last.capacity = max(last.capacity, min(row.size, len(row.ids) + GROWTH))

    def drop_finished(self) -> None:
        for block in self._blocks:
            block.drop_finished()
        self._blocks = [block for block in self._blocks if block.rows]

    def step(self, layers: Sequence[int]) -> tuple[Tensor, dict[int, Tensor]]:
        """The logits of each row's last token, and its states in these layers."""
        for block in self._blocks:
            block.make_room()
        with tapped(self._model, layers) as seen:
            return forward(self._model, Decode(self._blocks)), seen


class _Plan(NamedTuple):
    slots: Tensor
    positions: Tensor
    mask: Tensor
    bags: tuple[tuple[Tensor, Tensor], ...]
    """For the keys and the values: the lines that each query sums, and where each one's begin."""


class Decode:
    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self._by_block = [[len(it.ids) + len(it.new) - 1 for it in own.rows] for own in blocks]
        self.ids = [row.new[-1] for block in blocks for row in block.rows]
        self.positions = [position for group in self._by_block for position in group]
        self._plans: dict[Any, list[_Plan]] = {}

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        _, heads, count, width = key.shape
        folded = layer.scaled(query[0].transpose(0, 1).reshape(count, heads, -1, width))
        if (plans := self._plans.get((layer.window, key.device))) is None:
            pairs = zip(self.blocks, self._by_block, strict=True)
            plans = [_plan(it.capacity, own, layer.window, folded) for it, own in pairs]
            self._plans[layer.window, key.device] = plans
        sizes = [len(block.rows) for block in self.blocks]
        parts = (
            it.split(sizes) for it in (folded, key[0].transpose(0, 1), value[0].transpose(0, 1))
        )
        outputs = []
        for block, plan, own, new_keys, new_values in zip(self.blocks, plans, *parts, strict=True):
            block.write(layer.number, plan.slots, plan.positions, new_keys, new_values)
            keys, values = block.layers[layer.number]
            if plan.bags:
                weights = weights_of(layer, _sum(own, keys.mT, *plan.bags[0]), plan.mask)
                outputs.append(_sum(weights, values, *plan.bags[1]))
            else:
                outputs.append(attend(layer, own, keys[: len(own)], values[: len(own)], plan.mask))
        return torch.cat(outputs).reshape(1, count, -1, width)


def _plan(capacity: int, own: list[int], window: int | None, like: Tensor) -> _Plan:
    _, heads, folds, width = like.shape
    positions = torch.tensor(own, device=like.device)
    mask = mask_for(positions[:, None, None], capacity, window, like)
    sums = has_cpu_kernels(like) and folds <= MOST_FOLDS_TO_SUM
    sums &= torch.backends.cpu.get_cpu_capability().startswith("AVX")
    bags = tuple(_bags(len(own) * heads, folds, lines) for lines in (width, capacity) if sums)
    return _Plan(torch.arange(len(own), device=like.device), positions, mask, bags)


def _bags(matrices: int, folds: int, lines: int) -> tuple[Tensor, Tensor]:
    indexes = torch.arange(matrices * lines, dtype=torch.int32).view(matrices, 1, lines)
    starts = torch.arange(matrices * folds + 1, dtype=torch.int32) * lines
    return indexes.expand(-1, folds, -1).flatten(), starts


def _sum(weights: Tensor, matrices: Tensor, indexes: Tensor, starts: Tensor) -> Tensor:
    """`weights @ matrices`. For so few rows, `embedding_bag` reads memory 2 to 3 times as fast."""
    lines = matrices.view(-1, matrices.shape[-1])
    sums = torch.embedding_bag(lines, indexes, starts, False, 0, False, weights.flatten(), True)
    return sums[0].view(*weights.shape[:-1], -1)
