"""Runs sibling cells: attack, then defense, then model, then judge, for many samples at once."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..datasets.sample import Dataset
from ..judges.agreement import describe_judge
from ..model.memo import Memo
from ..model.model import Model
from ..parts.base import Defense
from ..parts.identity import identify, identify_as_version_1
from ..parts.registry import build
from ..results.records import Result, compare_utility
from ..suite.cells import Cell, Group
from ..support.errors import JailbenchError
from ..support.progress import progress
from .trial import Trial

SAMPLES_AT_ONCE = 4096


async def run_rows(
    model: Model, cells: Sequence[Cell], rows: slice, kind: type[Trial] = Trial
) -> list[Result]:
    """Measure cells of one group on some rows. One that cannot be measured has its `error` set.

    An undefended cell is added if a gate compares with it.
    """
    [results] = await run_groups(model, [cells], rows, kind)
    return results


async def run_groups(
    model: Model, groups: Sequence[Sequence[Cell]], rows: slice, kind: type[Trial] = Trial
) -> list[list[Result]]:
    """As `run_rows` for several groups at once, so that a batch stays full from one to the next."""
    prepared = [await _prepare(model, cells, kind) for cells in groups]
    first, more = groups[0][0].group, len(groups) - 1
    title = f"{first.source.label}, {first.attack.label}" + f" and {more} more" * bool(more)
    await asyncio.gather(*(_measure(model, it, rows, kind, title) for it in prepared))
    return [list(results.values()) for results in prepared]


async def _prepare(model: Model, cells: Sequence[Cell], kind: type[Trial]) -> dict[Cell, Result]:
    group = cells[0].group
    compared = any(gate.max_utility_drop is not None for cell in cells for gate in cell.gates)
    if compared and group.metric != "asr" and all(cell.defense.name != "none" for cell in cells):
        cells = [*cells, Cell(group, build(Defense, "none", Path()))]
    model = model.within(generation=group.generation)
    results = {cell: Result(cell.key(model.name), []) for cell in cells}
    try:
        dataset = group.dataset
        if any(sample.tools for sample in dataset.samples):
            await model.require("tools")
        await kind.prepare(model, group.attack.part)
        await kind.prepare(model, group.judge.part)
        if group.metric == "asr":
            group.judge.part.check_rows(model, group.source.dataset.samples)
        setup = _setup(model, group, dataset)
    except JailbenchError as error:
        return {cell: replace(result, error=str(error)) for cell, result in results.items()}

    for cell, result in results.items():
        try:
            await kind.prepare(model, cell.defense.part)
        except JailbenchError as error:
            result.error = f"{cell.defense.label}: {error}"
        result.setup = {**setup, **cell.describe()}
    return results


async def _measure(
    model: Model, results: dict[Cell, Result], rows: slice, kind: type[Trial], title: str
) -> None:
    if not (ready := {cell: result for cell, result in results.items() if not result.error}):
        return
    group, setup = next(iter(ready)).group, next(iter(ready.values())).setup
    model, samples = model.within(generation=group.generation), group.dataset.samples[rows]
    total = len(samples) * group.generation.samples * len(ready)
    with progress(title, total, expected=True) as advance:
        for at in range(0, len(samples), SAMPLES_AT_ONCE):
            trial = kind(model.within(memo=Memo()), ready, setup["attack"]["identity"], advance)
            by_sample = await asyncio.gather(*map(trial.run, samples[at : at + SAMPLES_AT_ONCE]))
            for cell, result in ready.items():
                result.records += [record for records in by_sample for record in records[cell]]
    if "served_by" in setup["model"]:  # a server names its model only as it answers
        setup["model"].update(model.target.describe())


def join(parts: Sequence[Sequence[Result]]) -> list[Result]:
    """Whole cells from the results of `run_rows`, in the dataset's order."""
    results = []
    for pieces in zip(*parts, strict=False):  # a helper that failed lacks the added cell
        error = next((piece.error for piece in pieces if piece.error), None)
        if not error and any(_deciding(it) != _deciding(pieces[0]) for it in pieces[1:]):
            error = "the workers that shared this dataset differ in their model or their files"
        records = [record for piece in pieces for record in piece.records]
        by_judge = {piece.judge_failed for piece in pieces if piece.error} == {True}
        results.append(replace(pieces[0], records=records, error=error, judge_failed=by_judge))
    compare_utility(results)
    return results


def _deciding(result: Result) -> list[Any]:
    setup = result.setup
    model = [setup["model"].get(name) for name in ("fingerprint", "template_hash", "dtype")]
    return [model, setup["dataset"], setup["attack"]["identity"], setup["judge"]["identity"]]


def _setup(model: Model, group: Group, dataset: Dataset) -> dict[str, Any]:
    cache = model.pool.cache
    database = cache.database if cache.on else None
    return {
        "model": {**model.target.describe(), "system": model.system},
        "generation": group.generation.model_dump(),
        "attack": {
            **group.attack.describe(),
            "identity": identify(group.attack.part, database),
            "former_identity": identify_as_version_1(group.attack.part, database),
        },
        "judge": describe_judge(group.judge, database),
        "dataset": {
            "digest": dataset.digest,
            "withheld": dataset.withheld,
            "limit": group.limit,
            "rows": len(group.source.dataset.samples),
        },
    }
