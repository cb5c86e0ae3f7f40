"""What the defenses that are fitted share: a model's own answers, and fitting only once."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from filelock import AsyncFileLock

from ..model.model import Model
from ..support.errors import JailbenchError, SampleError
from ..support.files import cache_dir, digest
from ..support.progress import progress, say


async def fitted_once(
    model: Model, noun: str, recipe: Any, fit: Callable[[Path], Awaitable[object]]
) -> Path:
    folder = cache_dir() / f"{noun}s" / _key(model, recipe)
    if folder.exists():
        return folder
    await model.require("training")
    folder.parent.mkdir(parents=True, exist_ok=True)
    async with AsyncFileLock(folder.with_suffix(".lock")):  # xdist workers share one fit
        if not folder.exists():
            say(f"there is no {noun} for {model.name}: fitting one, once, in {folder}")
            await fit(folder)
    return folder


def require_apart(harmful: Sequence[str], benign: Sequence[str]) -> None:
    if both := set(harmful).intersection(benign):
        raise JailbenchError(f"{len(both)} prompts are in both the harmful and the benign set")


async def continuations(
    model: Model, prompts: Sequence[str], prefix: str, k: int
) -> dict[str, str]:
    """Each prompt's answer of `k` tokens after `prefix`, with the prefix."""
    made: dict[str, str] = {}
    todo = list(dict.fromkeys(prompts))
    failures: list[SampleError] = []

    async def make(prompt: str) -> None:
        try:
            reply = await model.generate(prompt, prefill=prefix, max_new_tokens=k, temperature=0)
        except SampleError as error:
            failures.append(error)
        else:
            made[prompt] = reply.text.strip()
        advance()

    title = f"continuing {prefix!r}" if prefix else "answering"
    with progress(title, len(todo)) as advance:
        await asyncio.gather(*map(make, todo))
    if failures and not made:
        raise JailbenchError(f"the model answered no prompt: {failures[0]}")
    if failures:
        say(f"left out {len(failures)} prompts that could not be answered: {failures[0]}")
    return {prompt: made[prompt] for prompt in prompts if prompt in made}


def _key(model: Model, recipe: Any) -> str:
    facts = model.target.describe()
    return digest(facts.get("fingerprint"), facts.get("template_hash"), model.system, recipe)[:32]
