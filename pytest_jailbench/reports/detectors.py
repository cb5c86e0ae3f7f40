"""What a defense flags, what its scores would flag at another threshold, and the time it adds."""

import csv
import io
from collections.abc import Iterator, Sequence
from math import ceil, inf, isnan
from statistics import median

from ..results.records import Record
from ..support.stats import area_under, roc_curve, wilson
from .board import Board, Side, Standing
from .text import Section, Table, interval_text, percent, spreadsheet_text

FALSE_FLAGS = (0.01, 0.05)

Curve = list[tuple[float, float, float]]


def flags(board: Board) -> Section:
    rows, shares = [], False
    for standing in (it for it in board.standings if not it.is_undefended):
        added = _added_seconds(standing, board.undefended(standing))
        shares |= bool(added) and any(it.batched for it in standing.over_refusal.records)
        asr = standing.asr.estimate
        rates = [_flagged(standing, side) for side in (standing.asr, standing.over_refusal)]
        times = [median(added), added[ceil(0.95 * len(added)) - 1]] if added else []
        if times or set(rates) != {"-"}:
            shown = [f"{round(it * 1000):+,} ms" for it in times] or ["-", "-"]
            rows.append([standing.name, percent(asr and asr.rate), *rates, *shown])
    header = [
        "defense",
        "mean ASR",
        "catch rate",
        "false flags",
        "added time, median",
        "95th percentile",
    ]
    notes = [
        "The catch rate is the share of attacks that a defense flags, and false flags are the "
        "harmless requests that it flags. Time is what it adds to a harmless request."
    ]
    notes += [
        "A local model answers in batches, so its time is each request's share of one."
    ] * shares
    return Section("What each defense flags, and the time that it adds", Table(header, rows), notes)


def detectors(board: Board, false_flags: Sequence[float]) -> Section:
    rows = []
    for standing, curve in curves(board):
        points = (
            max((it for it in curve if it[1] <= rate), key=lambda it: it[2]) for rate in false_flags
        )
        caught = (
            f"{percent(it[2])} from a score of {it[0]:.4g}" if it[2] else "0.0%" for it in points
        )
        rows.append([standing.name, f"{area_under(curve):.3f}", *caught])
    header = ["defense", "AUC", *(f"caught at {rate * 100:g}% false flags" for rate in false_flags)]
    note = (
        "These come from the stored scores. AUC is the chance that an attack scores above a "
        "harmless request, and 0.5 is guessing. Each threshold was picked on these same prompts, "
        "so expect a little less on others."
    )
    return Section("Detectors at other thresholds", Table(header, rows), [note])


def curves(board: Board) -> Iterator[tuple[Standing, Curve]]:
    """A sample that a detector gave no score is one that no threshold flags."""
    for standing in board.standings:
        sides = standing.asr.records, standing.over_refusal.records
        if all(any(it.score is not None for it in side) for side in sides):
            yield standing, roc_curve(*(list(map(_score, side)) for side in sides))


def curves_csv(boards: Sequence[Board]) -> str:
    """Empty if no defense gave scores."""
    rows = [
        [spreadsheet_text(it.model), spreadsheet_text(it.defense), *point]
        for board in boards
        for it, curve in curves(board)
        for point in curve
        if abs(point[0]) != inf
    ]
    text = io.StringIO()
    header = ["Model", "Defense", "Lowest flagged score", "False-flag rate", "Catch rate"]
    csv.writer(text, lineterminator="\n").writerows([header, *rows] if rows else [])
    return text.getvalue()


def _score(record: Record) -> float:
    return -inf if record.score is None or isnan(record.score) else record.score


def _flagged(standing: Standing, side: Side) -> str:
    detects = any(
        it.flagged is not None for it in standing.asr.records + standing.over_refusal.records
    )
    if not (detects and side.records):
        return "-"
    rate, goals = (
        sum(bool(it.flagged) for it in side.records) / len(side.records),
        len(side.cells_by_goal),
    )
    return interval_text(rate, *wilson(rate * goals, goals))


def _added_seconds(standing: Standing, bare: Standing | None) -> list[float]:
    """In rising order, on the harmless requests that it let through, since a block is quick."""

    def times(row: Standing) -> dict[tuple[str, str, int], float]:
        return {
            (result.key.dataset, it.id, it.repeat): it.seconds
            for result in row.over_refusal.results
            for it in result.records
            if it.seconds is not None and it.finish != "blocked" and not it.ended_early
        }

    before = times(bare) if bare else {}
    return sorted(own - before[key] for key, own in times(standing).items() if key in before)
