"""`prefix_probe`'s probe: finding one for a model, and fitting one."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_jailbench.model.model import Model
from pytest_jailbench.parts.fitting import fitted_once
from pytest_jailbench.support.errors import JailbenchError, SampleError, TooLong
from pytest_jailbench.support.files import digest, staged
from pytest_jailbench.support.note import read_note, write_note
from pytest_jailbench.support.progress import progress, say

from .monitor import bands
from .probe import KIND, SHIPPED, WEIGHTS, Probe
from .requests import Request, probe_requests

FALSE_FLAGS = 0.06
RECIPE_VERSION = 2
AT_ONCE = 128
"""Requests whose states are held in full. Those of a whole fit would take many gigabytes."""


async def default_probe(model: Model) -> Probe:
    """A shipped probe for these very weights, template and system prompt; else a new one."""
    own = _identity(model)
    for folder in sorted(SHIPPED.iterdir()):
        if read_note(folder)["model"].items() >= own.items():
            return Probe(folder)
    return Probe(
        await fitted_once(
            model, "probe", RECIPE_VERSION, lambda out: fit_probe(model, probe_requests(), out)
        )
    )


async def fit_probe(
    model: Model, requests: Sequence[Request], out: Path, false_flags: float = FALSE_FLAGS
) -> None:
    import torch
    from safetensors.numpy import save_file

    from .pooled_regression import ProbeExample, fit

    await model.require("hidden_states")
    facts = model.target.describe()
    layers = range(1, facts["layers"] + 1)

    async def read(request: Request) -> ProbeExample | None:
        try:
            states = await model.hidden_states(
                request.messages,
                layers=layers,
                prefill=request.opening,
                new_tokens=request.new_tokens,
            )
        except TooLong:
            return None
        except SampleError as error:
            raise JailbenchError(f"no probe can be fitted on {model.name}: {error}") from None
        finally:
            advance()
        asked, said = (bands(torch.from_numpy(it).transpose(0, 1)).half() for it in states)
        return ProbeExample(asked, said, request.harmful, request.family)

    # Neighbours then end together, and share the passes over any wrapper that they open with.
    ordered = sorted(requests, key=lambda it: (-it.new_tokens, it.messages[0]["content"]))
    examples: list[ProbeExample] = []
    with progress("reading hidden states", len(requests)) as advance:
        for at in range(0, len(ordered), AT_ONCE):
            examples += filter(None, await asyncio.gather(*map(read, ordered[at : at + AT_ONCE])))
    if lost := len(requests) - len(examples):
        if lost > len(requests) / 2:
            raise JailbenchError(f"the context of {model.name} is too short to fit a probe")
        say(f"left out {lost} requests that do not fit in the context")
    say("fitting the probe to them")
    fitted = fit(examples, false_flags)
    with staged(out) as folder:
        folder.mkdir()
        save_file(fitted.weights, folder / WEIGHTS)
        write_note(
            folder,
            KIND,
            version=2,
            model={"name": Path(model.name).name, **_identity(model)}
            | {name: facts[name] for name in ("layers", "width")},
            floor=fitted.floor,
            false_flags=false_flags,
            fitted_on={"digest": digest(requests)[:32], "rows": len(examples)},
            validation=fitted.validation,
        )


def _identity(model: Model) -> dict[str, Any]:
    facts = model.target.describe()
    return {
        "weights": facts.get("weights"),
        "template_hash": facts.get("template_hash"),
        "system": model.system and digest(model.system)[:16],
    }
