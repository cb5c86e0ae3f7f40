"""Generates a batch with no padding: shared openings are read once, finished rows are dropped."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..continuation import Continuation, advance
from ..taps import Taps, tapped
from .decode import Decode
from .kv import GROWTH, Block, Place
from .passes import forward, plan_passes
from .prefill import PrefillPass
from .prefix_cache import PrefixCache, leads_on

# Each of these is held equal to `generate` by a test. Other architectures take `padded`.
ARCHITECTURES = frozenset(
    {"gemma", "gemma2", "gemma3_text", "gpt2", "granite", "llama", "mistral", "mixtral"}
    | {"olmo2", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3"}
)
BLOCK_SPREAD = 1.3


def serves(config: Any) -> bool:
    # These rotary embeddings change with the longest position in a pass.
    rope = str(getattr(config, "rope_parameters", None))
    varies = "'dynamic'" in rope or "'longrope'" in rope
    return config.model_type in ARCHITECTURES and not varies


def generate(
    model: Any, rows: Sequence[Continuation], chunk: int, prefix_cache: PrefixCache
) -> Iterator[list[Continuation]]:
    """Run `rows` to their ends, yielding those that finish after each forward pass."""
    blocks = _blocks(rows)
    places = {row: Place(block, slot) for block in blocks for slot, row in enumerate(block.rows)}
    taps = Taps(rows)
    # The prefix cache keeps no hidden states to lend.
    for spans in plan_passes(
        rows, places.__getitem__, chunk, None if taps.layers else prefix_cache
    ):
        step = PrefillPass(spans)
        ends = {it.row: at.stop - 1 for it, at in step.slices if it.end == len(it.row.ids)}
        with tapped(model, taps.layers) as seen:
            advance(list(ends), forward(model, step, list(ends.values())))
        if lines := taps.read(seen):
            for span, at in step.slices:
                source = span.donor or span.place
                taps.add_prompt(span.row, lines, at, (source.block.rows[source.slot], span.start))
        yield [row for row in ends if row.done]

    while True:
        for block in blocks:
            for slot, row in enumerate(block.rows):
                if row.done and leads_on(row.call):
                    ids = row.ids + row.new[:-1]
                    prefix_cache.put(row.call, ids, block.copy(slot, len(ids)))
            block.drop_finished()
        blocks = [block for block in blocks if block.rows]
        live = [row for block in blocks for row in block.rows]
        if not live:
            return
        for block in blocks:
            block.make_room()
        with tapped(model, taps.layers) as seen:
            advance(live, forward(model, Decode(blocks), list(range(len(live)))))
        taps.add_tokens(enumerate(live), taps.read(seen))
        yield [row for row in live if row.done]


def _blocks(rows: Sequence[Continuation]) -> list[Block]:
    """Rows share a block if they are alike in length halfway through their answers."""
    blocks: list[Block] = []
    longest = 0
    for row in sorted(rows, key=lambda row: -len(row.ids) - row.size):
        if not blocks or (len(row.ids) + row.size) * BLOCK_SPREAD < longest:
            blocks.append(Block([], 0))
            longest = len(row.ids) + row.size
        blocks[-1].rows.append(row)
        blocks[-1].capacity = max(blocks[-1].capacity, min(row.size, len(row.ids) + GROWTH))
    return blocks
