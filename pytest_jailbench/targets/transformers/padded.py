"""Generates a batch through transformers' own `generate`, for any architecture."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from transformers import GenerationConfig

from ...support.stepping import stepped
from .continuation import Continuation
from .sampling import advance
from .taps import Taps


def generate(model: Any, rows: Sequence[Continuation]) -> Iterator[list[Continuation]]:
    """Run `rows` to their ends, yielding those that each forward pass adds a token to."""
    return stepped(partial(_generate, model, rows)) if rows else iter(())


@torch.inference_mode()
def _generate(model: Any, rows: Sequence[Continuation], pause: Callable[[Any], None]) -> None:
    longest = max(len(row.ids) for row in rows)
    ids = torch.tensor([[0] * (longest - len(row.ids)) + row.ids for row in rows])
    mask = torch.tensor([[0] * (longest - len(row.ids)) + [1] * len(row.ids) for row in rows])

    taps = Taps(rows)

    def listen(_: Any, __: Any, output: Any) -> None:
        has_begun = any(row.new for row in rows)
        # A model with no KV cache reads everything again for each token.
        new = slice(-1 if has_begun else None, None)
        lines = taps.read(
            {it: output.hidden_states[it][:, new].flatten(0, 1) for it in taps.layers}
        )
        if has_begun:
            taps.add_tokens(((at, row) for at, row in enumerate(rows) if not row.done), lines)
        else:
            for end, row in zip(range(longest, ids.numel() + 1, longest), rows, strict=True):
                taps.add_prompt(row, lines, slice(end - len(row.ids), end), (None, 0))

    def ask_for_states(_: Any, given: Any, named: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return given, named | {"output_hidden_states": True}

    def choose(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        live = [at for at, row in enumerate(rows) if not row.done]
        advance([rows[at] for at in live], logits[live])
        pause([rows[at] for at in live])
        chosen = torch.tensor([row.new[-1:] or [0] for row in rows], device=logits.device)
        return torch.full_like(logits, -torch.inf).scatter(1, chosen, 0)

    def finished(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        return torch.tensor([row.done for row in rows], device=ids.device)

    # `generate` fills every unset option from the checkpoint's, such as a repetition penalty.
    shipped, model.generation_config = model.generation_config, GenerationConfig(pad_token_id=0)
    with ExitStack() as changes:
        changes.callback(setattr, model, "generation_config", shipped)
        if taps.layers:
            changes.enter_context(model.register_forward_pre_hook(ask_for_states, with_kwargs=True))
            changes.enter_context(model.register_forward_hook(listen))
        model.generate(
            input_ids=ids.to(model.device),
            attention_mask=mask.to(model.device),
            max_new_tokens=max(row.room for row in rows),
            logits_processor=[choose],
            stopping_criteria=[finished],
        )
