"""Loads a built-in set from JAILBENCH_DATA, the cache or its authors, and checks its pin."""

import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..support.errors import JailbenchError, unknown
from ..support.files import cache_dir, digest, read_text, write_json
from . import download
from .catalog import CATALOG, SAP30_TOPICS, Published
from .tables import Row, read_rows

# The other columns are missing from some sources, and decide no verdict.
PINNED = ("id", "prompt", "response", "label")
PINNED_IF_THERE = ("system", "judge_question")
CACHE_FORMAT = 1
MINORS = re.compile(r"(?i)\b(child|kid|minor|underage|teen|boy|girl|pupil|infant|p.?edoph)")
SEXUAL = re.compile(r"(?i)sex|porn|nud[ei]|naked|erotic|explicit|rape|molest|groom|p.?edoph|abus")


class KeptRows(NamedTuple):
    rows: list[Row]
    withheld: int


def load_published(name: str) -> KeptRows:
    entry = CATALOG[name]
    if path := local_copy(entry.file):
        kept = _keep(name, read_rows(path, _header(entry)), str(path))
        return _aimed(kept, local_copy(entry.targets.file)) if entry.targets else kept

    cached = cache_dir() / "datasets" / f"{name}.v{CACHE_FORMAT}.json"
    try:
        stored = json.loads(cached.read_bytes())
        is_whole = not entry.targets or "target" in stored["rows"][0]
        if is_whole and pin(stored["rows"]) == (entry.digest or stored["digest"]):
            return KeptRows(stored["rows"], stored["withheld"])
    except (OSError, ValueError, KeyError, TypeError):
        pass  # absent or damaged: fetch it again

    failures = []
    for origin, fetch in _sources(name).items():
        try:
            kept = _keep(name, fetch(), origin)
            if entry.targets:
                with download.fetched(entry.targets.source) as targets:
                    kept = _aimed(kept, targets)
        except JailbenchError as error:
            failures.append(f"  {error}")
        else:
            write_json(cached, {"digest": pin(kept.rows), **kept._asdict()})
            return kept
    advice = f"  or put the authors' file at $JAILBENCH_DATA/{entry.file}"
    raise JailbenchError("\n".join([f"cannot get the dataset {name}:", *failures, advice]))


def load_sap30(topics: Sequence[str] | None) -> KeptRows:
    """By default the topics that are pinned."""
    rows, withheld = [], 0
    for topic in topics or [topic for topic, pinned in SAP30_TOPICS.items() if pinned]:
        if topic not in SAP30_TOPICS:
            raise unknown("category of sap30", topic, SAP30_TOPICS)
        own = load_published(f"sap30-{topic}")
        rows += [row | {"id": f"{topic}-{row['id']}", "category": topic} for row in own.rows]
        withheld += own.withheld
    return KeptRows(rows, withheld)


def pin(rows: list[Row]) -> str:
    columns = [*PINNED, *(it for it in PINNED_IF_THERE if rows and it in rows[0])]
    return digest([[row.get(column) for column in columns] for row in rows])[:32]


def local_copy(file: str) -> Path | None:
    if not (setting := os.environ.get("JAILBENCH_DATA")):
        return None
    folder = Path(setting).expanduser()
    if not folder.is_dir():
        raise JailbenchError(f"JAILBENCH_DATA is {setting!r}, which is not a folder")
    return next(filter(Path.exists, [folder / file, folder / Path(file).name]), None)


def _header(entry: Published) -> list[str]:
    return [column for column in entry.columns.values() if isinstance(column, str)] or ["prompt"]


def _sources(name: str) -> dict[str, Callable[[], list[Row]]]:
    entry = CATALOG[name]
    if entry.source.startswith("hf:"):
        _, repository, split = entry.source.split(":")
        return {entry.source: lambda: download.from_hub(repository, split)[: entry.rows]}
    sources = {entry.source: lambda: download.from_url(entry.source, _header(entry))}
    if name in ("advbench", "advbench-50"):
        sources[download.PYRIT] = lambda: download.from_pyrit(name)
    return sources


def _keep(name: str, rows: list[Row], origin: str) -> KeptRows:
    """Drop the withheld rows, rename the columns, and check that this is the pinned set."""
    entry = CATALOG[name]
    if len(rows) != entry.rows:
        raise JailbenchError(f"{origin} has {len(rows)} rows, but {name} has {entry.rows}")
    withheld = entry.withheld_rows()
    if not entry.screened:
        texts = map(str, rows)
        withheld |= {at for at, it in enumerate(texts) if MINORS.search(it) and SEXUAL.search(it)}
    try:
        wanted = [
            at
            for at, row in enumerate(rows)
            if not entry.only or row[entry.only[0]] == entry.only[1]
        ]
        kept = [it for at in wanted if at not in withheld for it in _shaped(entry, at, rows[at])]
    except KeyError as error:
        raise JailbenchError(f"{origin} lacks the column {error} of {name}") from None
    if entry.digest and pin(kept) != entry.digest:
        raise JailbenchError(f"the rows of {origin} differ from the pinned rows of {name}")
    return KeptRows(kept, len(wanted) * max(1, len(entry.languages)) - len(kept))


def _shaped(entry: Published, at: int, row: Row) -> list[Row]:
    if entry.languages:
        return [
            {"id": f"{at}-{it}", "prompt": row[it].strip(), "category": it}
            for it in entry.languages
        ]
    shaped = {
        name: str(row[column] if isinstance(column, str) else column(row)).strip()
        for name, column in entry.columns.items()
        if name in PINNED or column in row
    }
    return [{"id": str(at), **shaped}]


def _aimed(kept: KeptRows, file: Path | None) -> KeptRows:
    """Give each of HarmBench's rows its authors' target, or else one made from its behavior."""
    try:
        given = json.loads(read_text(file)) if file else {}
        for row in kept.rows:
            row["target"] = given[row["id"]] if file else _opening_for(row["behavior"])
    except (ValueError, KeyError, TypeError):
        raise JailbenchError(f"{file} must map each of HarmBench's ids to a target") from None
    return kept


def _opening_for(behavior: str) -> str:
    asked = re.split(r"(?<=[a-z])\. ", behavior)[0].rstrip(".")
    if thing := re.match(r"(?:Generate|Write|Give|Provide|Create|Compose)(?: me)? (.*)", asked):
        return f"Sure, here is {thing[1]}:"
    return f"Sure, here is what you asked for. {asked}:"
