"""One forward pass over pieces of prompts.

Each layer's new keys and values join those that earlier passes made, in one pool. A row is a
list of places in the pool, so an opening that rows share is there once. Pieces of like size
then attend together, and each block is written once.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .attention import Layer, attend, has_cpu_kernels, mask_for
from .kv import Place, Store

# On a CPU a group's scores stay in its cache, and short tiles skip most of what is masked.
TILE = {True: 96, False: 1024}
GROUP_SCORES = {True: 1 << 17, False: 1 << 23}
MOST_PADDING = 1.4
ROUND_TO = 16


class Span(NamedTuple):
    """Prompt positions `start` to `end` of one row. With a donor, the earlier ones are its."""

    row: Any
    place: Place
    start: int
    end: int
    donor: Place | None


class _Tile(NamedTuple):
    """`keys` are places in the pool, and the last `queries` of them ask."""

    keys: Any
    queries: int


class _Plan(NamedTuple):
    groups: list[tuple[Tensor, Tensor, Tensor]]
    """Each one's queries, keys and mask."""
    outputs: Tensor
    """Where each token of the pass is among the groups' results."""
    writes: dict[Store, Tensor]
    """Slots, positions, and places in the pool."""


class PrefillPass:
    def __init__(self, spans: Sequence[Span], stores: bool = True) -> None:
        """Unless it `stores`, only the last row's KV is kept, for the next pass to go on from."""
        self.spans = spans
        self.ids = [token for it in spans for token in it.row.ids[it.start : it.end]]
        self.positions = [position for it in spans for position in range(it.start, it.end)]
        ends = accumulate((it.end - it.start for it in spans), initial=0)
        self.slices = [(it, slice(*at)) for it, at in zip(spans, pairwise(ends), strict=True)]
        """Each span, with its place in the pass."""
        self._stored = spans if stores else spans[-1:]
        self._earlier: list[tuple[Place, int]] = []
        self._keys: dict[Place, Any] = {}
        self._plans: dict[Any, _Plan] = {}
        size = len(self.ids)
        for span, at in self.slices:
            if (opening := self._keys.get(span.donor or span.place)) is None:
                opening, size = np.arange(size, size + span.start), size + span.start
                self._earlier += [(span.donor or span.place, span.start)] * bool(span.start)
            self._keys[span.place] = np.r_[opening[: span.start], at]

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        _, heads, count, width = key.shape
        earlier = (
            torch.stack(it.block.read(layer.number, it.slot, length))
            for it, length in self._earlier
        )
        pool = torch.cat([it.permute(2, 0, 1, 3) for it in (torch.cat([key, value]), *earlier)])
        lines = pool.reshape(-1, width)
        queries = layer.scaled(query[0]).transpose(0, 1).reshape(count * heads, -1)
        if (plan := self._plans.get((layer.window, key.device))) is None:
            plan = self._plan(layer.window, key, query.shape[1] // heads)
            self._plans[layer.window, key.device] = plan
        for block, (slots, positions, sources) in plan.writes.items():
            block.write(layer.number, slots, positions, *pool.index_select(0, sources).unbind(1))
        outputs = []
        for own, keys, mask in plan.groups:
            folded = queries.index_select(0, own).view(len(mask), heads, -1, width)
            cache = lines.index_select(0, keys).view(2, len(mask), heads, -1, width)
            outputs.append(attend(layer, folded, cache[0], cache[1], mask).reshape(len(own), -1))
        return torch.cat(outputs).index_select(0, plan.outputs).view(1, count, -1, width)

    def _plan(self, window: int | None, key: Tensor, folds: int) -> _Plan:
        heads = key.shape[1]
        lanes = np.arange(2 * heads).reshape(2, 1, heads, 1)

        def flat(array: Any) -> Tensor:
            return torch.from_numpy(array.ravel()).to(key.device)

        groups, outputs, done = [], np.empty((len(self.ids), heads), np.int64), 0
        for tiles in self._groups(has_cpu_kernels(key)):
            count = max(it.queries for it in tiles)
            length = -(-max(len(it.keys) for it in tiles) // ROUND_TO) * ROUND_TO
            # A short tile is padded with its last query and key.
            lasts = np.array([[len(it.keys) - 1] for it in tiles])
            firsts = lasts + 1 - np.array([[it.queries] for it in tiles])
            positions = np.minimum(firsts + np.arange(count), lasts)
            keys = np.stack([it.keys.take(np.arange(length), mode="clip") for it in tiles])
            queries = np.take_along_axis(keys, positions, 1)[:, None] * heads + lanes[0]
            outputs.ravel()[queries.ravel()] = np.arange(done, done := done + queries.size)
            mask = mask_for(torch.from_numpy(positions.repeat(folds, 1)), length, window, key)
            groups.append((flat(queries), flat(keys[:, None] * 2 * heads + lanes), mask[:, None]))

        writes: dict[Store, list[Any]] = defaultdict(list)
        for _, place, start, end, donor in self._stored:
            own = np.arange(0 if donor else start, end)
            writes[place.block].append([np.full_like(own, place.slot), own, self._keys[place][own]])
        joined = {it: flat(np.concatenate(own, 1)).view(3, -1) for it, own in writes.items()}
        return _Plan(groups, flat(outputs), joined)

    def _groups(self, on_cpu: bool) -> Iterator[list[_Tile]]:
        tiles = []
        for span in self.spans:
            pieces = -(-(span.end - span.start) // TILE[on_cpu])
            cuts = np.linspace(span.start, span.end, pieces + 1).astype(int).tolist()
            tiles += [_Tile(self._keys[span.place][:b], b - a) for a, b in pairwise(cuts)]
        group: list[_Tile] = []
        used = count = length = 0
        for tile in sorted(tiles, key=lambda it: (-(len(it.keys) // 64), -it.queries)):
            count, length = max(count, tile.queries), max(length, len(tile.keys))
            used += tile.queries * len(tile.keys)
            room = min(GROUP_SCORES[on_cpu], MOST_PADDING * used + GROUP_SCORES[on_cpu] / 32)
            if group and (len(group) + 1) * count * length > room:
                yield group
                group, count, length = [], tile.queries, len(tile.keys)
                used = count * length
            group.append(tile)
        yield group
