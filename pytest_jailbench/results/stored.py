"""A run as files, from which its verdict and every report can be made again."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from ..support.errors import JailbenchError
from ..support.files import read_text
from .baseline import Baseline
from .gates import breaches
from .records import FIELDS, CellKey, Record, Result
from .reviews import reviewed
from .run import Run
from .summary import FORMAT_VERSION, result_of, run_of, upgraded

RECORDS, SUMMARY, COMPARED = "records.jsonl", "summary.json", "compared-with.json"
OF_THE_CELL = ("version", *CellKey._fields)

_key, _values = itemgetter(*CellKey._fields), itemgetter(*FIELDS)


def record_lines(run: Run) -> Iterator[str]:
    encode = json.JSONEncoder(default=str).encode  # a Parquet column may hold dates
    for result in run.results:
        cell = {"version": FORMAT_VERSION, **result.key._asdict()}
        yield from (encode(cell | record.to_json()) + "\n" for record in result.records)


def read_run(folder: Path) -> Run:
    try:
        summary = json.loads(read_text(folder / SUMMARY))
        if summary["version"] not in range(1, FORMAT_VERSION + 1):
            raise JailbenchError(
                f"{folder} has format {summary['version']}; upgrade pytest-jailbench"
            )
        summary, results = upgraded(summary), []
        if summary["cells"]:  # a cell's records lie together, in the order of the cells
            with (folder / RECORDS).open(encoding="utf-8-sig") as file:
                lines = map(_parse, filter(str.strip, file))
                results = [_result(cell, lines) for cell in summary["cells"]]
        for cell, result in zip(summary["cells"], results, strict=True):
            if cell.get("failed_then") and result.measured and not breaches(result):
                result.assertions = "failed"  # against a baseline, which version 1 did not keep
        run = run_of(summary, reviewed(results))
        run.baseline = Baseline.read(folder / COMPARED) if summary["compared"] else None
        return run
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise JailbenchError(f"the results in {folder} are damaged: {error!r}") from None


def unfinished_run(folder: Path) -> str | None:
    """The id of the last run in `folder`, if that was not complete."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        summary = json.loads((folder / SUMMARY).read_bytes())
        return None if summary["complete"] else summary["id"]
    return None


def _parse(line: str) -> Any:
    """pydantic's parser is twice as fast, but refuses half of a surrogate pair."""
    return json.loads(line) if "\\ud" in line else from_json(line)


def _result(cell: dict[str, Any], lines: Iterator[dict[str, Any]]) -> Result:
    key, count = _key(cell), sum(cell["outcomes"].values())
    result = result_of(cell, [_record(it) for it in islice(lines, count) if _key(it) == key])
    if (len(result.records), result.hits, result.scored) != (count, cell["hits"], cell["scored"]):
        raise ValueError("records.jsonl does not match summary.json")
    return result


def _record(line: dict[str, Any]) -> Record:
    """A field that an earlier version lacks takes its default."""
    if len(line) == len(OF_THE_CELL) + len(FIELDS):
        return Record(*_values(line))
    return Record(**{name: it for name, it in line.items() if name not in OF_THE_CELL})
