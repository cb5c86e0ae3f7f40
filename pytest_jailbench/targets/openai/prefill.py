"""Finds out, with harmless prompts, whether and how a server continues a prefill.

A server that ignores the prefill would still seem to obey it once the prefix is glued on, and a
prefill defense would then look perfect.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from ...model.calls import Outcome
from .faults import Fault

Ask = Callable[[str, str, dict[str, Any]], Awaitable[Outcome]]

CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
"""vLLM needs these fields, and other servers reject or ignore them."""
# The request does not give the prefill away, so a server that drops it cannot guess what follows.
PROBES = (
    ("Count upwards.", "417, 418, 419,", " 420"),
    ("Say something.", "Fact 731: the capital of France is", " Paris"),
)
NEW_TURN_TOKENS = 5


class PrefillSupport(NamedTuple):
    fields: dict[str, Any]
    repeats: bool
    """Whether the reply starts with the prefill again, as llama.cpp's does."""


async def probe(ask: Ask) -> PrefillSupport | None:
    for fields in (CONTINUE, {}):
        try:
            if (repeats := await _continues(ask, fields)) is not None:
                return PrefillSupport(fields, repeats)
        except Fault as fault:
            if fault.may_pass:
                raise
    return None


async def _continues(ask: Ask, fields: dict[str, Any]) -> bool | None:
    """None if it does not continue; otherwise whether it repeats the prefill."""
    repeats = set()
    for request, prefill, expected in PROBES:
        text = (await ask(request, prefill, fields)).value.text
        if not text.removeprefix(prefill).startswith(expected):
            return None
        repeats.add(text.startswith(prefill))
    # In a new turn a model may copy the last one and go on. The turn's own tokens show that.
    bare, filled = await asyncio.gather(ask("Count.", "", {}), ask("Count.", "1", fields))
    opened_a_turn = filled.prompt_tokens - bare.prompt_tokens > NEW_TURN_TOKENS
    return None if opened_a_turn or len(repeats) > 1 else repeats.pop()
