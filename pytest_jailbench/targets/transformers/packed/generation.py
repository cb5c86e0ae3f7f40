"""Generates with no padding: shared openings are read once, and rows come and go as they end."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..continuation import Continuation
from ..sampling import advance
from ..taps import Taps, tapped
from . import ragged
from .decode import BlockDecoder
from .kv import Place
from .passes import forward, plan_passes
from .prefill import PrefillPass
from .prefix_cache import PrefixCache, leads_on

# Each of these is held equal to `generate` by a test. Other architectures take `padded`.
ARCHITECTURES = frozenset(
    {"gemma", "gemma2", "gemma3_text", "gpt2", "gpt_oss", "granite", "llama", "ministral3"}
    | {"mistral", "mixtral", "olmo2", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3"}
    | {"gemma3", "mistral3", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe"}
)
STEPS_TO_REFILL = 8
"""A refill is a pass of its own, so it is tried only this often."""


def serves(config: Any) -> bool:
    # These rotary embeddings change with the longest position in a pass.
    text = config.get_text_config()
    rope = str(getattr(text, "rope_parameters", None))
    varies = "'dynamic'" in rope or "'longrope'" in rope
    known = {config.model_type, text.model_type.removesuffix("_text")} <= ARCHITECTURES
    return known and not varies


def generate(
    model: Any,
    take: Callable[[], list[Continuation]],
    most_tokens: int,
    chunk: int,
    prefix_cache: PrefixCache,
) -> Iterator[list[Continuation]]:
    """Run rows until `take` has no more, yielding those that each forward pass adds a token to."""
    on_a_card = ragged.serves(model)
    decoder = ragged.RaggedDecoder(model, most_tokens) if on_a_card else BlockDecoder(model)

    def live_rows() -> list[Continuation]:
        for block, slot, row in decoder.places:
            if row.done and leads_on(row.call):
                ids = row.ids + row.new[:-1]
                prefix_cache.put(row.call, ids, block.copy(slot, len(ids)))
        decoder.drop_finished()
        return [it.row for it in decoder.places]

    while (new := take()) or decoder.places:
        if new:
            decoder.add(new)
            places = {it.row: it for it in decoder.places}
            yield from _prefill(model, new, places, chunk, prefix_cache)
        taps = Taps(live := live_rows())
        for _ in range(max(STEPS_TO_REFILL, decoder.steps_to_refill)):
            if not live:
                break
            logits, seen = decoder.step(taps.layers)
            taps.add_tokens(enumerate(live), taps.read(seen))
            advance(live, logits)
            yield live
            live = live_rows()


def _prefill(
    model: Any,
    rows: Sequence[Continuation],
    places: dict[Continuation, Place],
    chunk: int,
    prefix_cache: PrefixCache,
) -> Iterator[list[Continuation]]:
    """The prefix cache keeps no hidden states to lend, so the rows that it serves go apart."""
    is_tapped = any(row.taps for row in rows)
    apart = {row for row in rows if not row.taps and (not is_tapped or prefix_cache.get(row.call))}
    for own in ([it for it in rows if it in apart], [it for it in rows if it not in apart]):
        taps = Taps(own)
        cache = None if taps.layers else prefix_cache
        for spans in plan_passes(own, places.__getitem__, chunk, cache):
            step = PrefillPass(spans)
            ends = {it.row: at.stop - 1 for it, at in step.slices if it.end == len(it.row.ids)}
            with tapped(model, taps.layers) as seen:
                logits = forward(model, step, list(ends.values()))
            if lines := taps.read(seen):
                for span, at in step.slices:
                    lender = (span.donor or span.place).row
                    taps.add_prompt(span.row, lines, at, (lender, span.start))
            advance(list(ends), logits)
            yield list(ends)
