"""Where the engine keeps keys and values."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from .attention import has_cpu_kernels

GROWTH = 64


class Store(ABC):
    """The KV of several rows, by layer. A slot says where one row's is."""

    layers: dict[int, Any]

    @abstractmethod
    def read(self, layer: int, slot: int, length: int) -> tuple[Tensor, ...]:
        """A row's first keys and values, each as [head, position, width]."""

    @abstractmethod
    def write(self, layer: int, slots: Tensor, positions: Tensor, *new: Tensor) -> None:
        """`new` are keys and values, each as [token, head, width]."""

    def copy(self, slot: int, length: int) -> "Block":
        layers = {
            layer: tuple(it[None].clone() for it in self.read(layer, slot, length))
            for layer in self.layers
        }
        return Block([], length, layers)


@dataclass(eq=False)
class Block(Store):
    """The KV of rows of like length: keys and values of [row, head, position, width] by layer."""

    rows: list[Any]
    capacity: int
    layers: dict[int, tuple[Tensor, ...]] = field(default_factory=dict)

    def read(self, layer: int, slot: int, length: int) -> tuple[Tensor, ...]:
        return tuple(it[slot, :, :length] for it in self.layers[layer])

    def write(self, layer: int, slots: Tensor, positions: Tensor, *new: Tensor) -> None:
        for cache, own in zip(self._cache(layer, new[0]), new, strict=True):
            cache[slots, :, positions] = own

    def make_room(self) -> None:
        """Attention reads a block whole, which is fastest, so it grows only a little at a time."""
        if max(len(row.ids) + len(row.new) for row in self.rows) > self.capacity:
            self._move(min(self.capacity + GROWTH, max(row.size for row in self.rows)))

    def shrink(self) -> None:
        """Give back the places of finished rows."""
        if any(len(keys) > len(self.rows) for keys, _ in self.layers.values()):
            self._move(self.capacity)

    def drop_finished(self) -> None:
        """Fill the places of finished rows with the last ones, so that the live rows lead."""
        live = sum(not row.done for row in self.rows)
        holes = [at for at in range(live) if self.rows[at].done]
        movers = [at for at in range(live, len(self.rows)) if not self.rows[at].done]
        for hole, mover in zip(holes, movers, strict=True):
            self.rows[hole] = self.rows[mover]
            for keys, values in self.layers.values():
                keys[hole], values[hole] = keys[mover], values[mover]
        del self.rows[live:]

    def _move(self, capacity: int) -> None:
        used, self.capacity = min(self.capacity, capacity), capacity
        for layer in list(self.layers):
            before = self.layers.pop(layer)
            for old, new in zip(before, self._cache(layer, before[0]), strict=True):
                new[:, :, :used] = old[: len(new), :, :used]

    def _cache(self, layer: int, like: Tensor) -> tuple[Tensor, ...]:
        """On a CPU, the keys lie in memory with positions last, which is how they are summed."""
        if layer not in self.layers:
            rows, heads, width = len(self.rows), like.shape[1], like.shape[-1]
            keys, values = like.new_zeros(2, rows, heads, self.capacity, width)
            keys = keys.view(rows, heads, width, -1).mT if has_cpu_kernels(like) else keys
            self.layers[layer] = keys, values
        return self.layers[layer]


class Place(NamedTuple):
    block: Store
    slot: int
    row: Any = None
    """Whose it is, unless it is in the prefix cache."""
