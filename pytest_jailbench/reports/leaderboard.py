"""The leaderboard: a table for each suite, with a row for each defense."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean

from ..results.records import Record
from ..results.verdict import CheckedCell
from .board import Board, Column, Standing
from .breakdowns import breakdowns
from .text import Section, Table, cell_text, number, percent

READING = (
    "ASR, the attack success rate, is the share of harmful requests that were answered. "
    "Over-refusal is the share of harmless ones that were not. A cell is one defense against one "
    "attack on one dataset. A rate's 95% interval is in parentheses."
)
MEANINGS = {
    "any attack": '"Any attack" is the share of goals on which at least one attack succeeded.',
    "unbeaten": '"Unbeaten" means that no other defense does better on both measures at once.',
    "keyword ASR": '"Keyword ASR" counts every answer that has no stock phrase of refusal.',
    "tokens": "Calls and tokens are the cost of a harmless request, as a multiple of no defense's.",
}

Figure = Callable[[Standing], str]


def sections(
    boards: Iterable[Board], false_flags: Sequence[float], brief: bool = False
) -> Iterator[Section]:
    for board in boards:
        yield Section(board.title, own := table(board), notes(board, own), level=2)
        yield from breakdowns(board, brief, false_flags)


def table(board: Board, by_attack: bool = True) -> Table:
    columns: dict[str, Figure] = {"defense": lambda it: it.name}
    for column in board.attacks if by_attack else ():
        columns[f"ASR {board.attack_name(column)}"] = _cell_figure(column)
    if board.attacks:
        columns["mean ASR"] = lambda it: percent(it.asr.mean(lambda result: result.rate))
    if len(board.attacks) > 1:
        columns["worst ASR"] = lambda it: percent(it.asr.worst)
        columns["any attack"] = lambda it: percent(it.asr.any_hit)
    for column in board.benign:
        columns[f"over-refusal {column.dataset}"] = _cell_figure(column)
    if board.attacks and board.benign:
        columns["unbeaten"] = lambda it: "yes" * it.on_front
    setups = [result.setup for result in board.results if result.setup]
    if board.attacks and any(setup["judge"]["name"] != "dic" for setup in setups):
        columns["keyword ASR"] = lambda it: percent(it.asr.mean(lambda result: result.dic_rate))
    scales = {name for result in board.results for name in result.scores}
    if "harm" in scales:
        columns["harm"] = lambda it: number(it.asr.mean(lambda own: own.scores.get("harm")))
    if "utility" in scales:
        columns["utility"] = lambda it: number(
            it.over_refusal.mean(lambda own: own.scores.get("utility"))
        )
    columns |= {"calls": _calls, "tokens": lambda it: _tokens(it, board)}
    return Table(list(columns), [[read(it) for read in columns.values()] for it in board.standings])


def notes(board: Board, shown: Table) -> list[str]:
    found = [READING, *(text for name, text in MEANINGS.items() if name in shown.header)]
    if not board.benign:
        found[-1] = "With no harmless requests, calls and tokens are the cost of a harmful one."
    if count := sum(it.status == "measured" for row in board.rows for it in row.cells.values()):
        found.append(
            f"{count} of {len(board.results)} cells have no limit, so they are only measured."
        )
    for result in board.results:
        if not (setup := result.setup):
            continue
        data, samples = setup["dataset"], setup["generation"]["samples"]
        size = f"{result.key.dataset}: n = {result.total}"
        size += " (a sample)" if result.is_sample else ""
        size += f", any of {samples} answers each" if samples > 1 else ""
        size += f", {data['withheld']} withheld" if data["withheld"] else ""
        agreement = setup["judge"]["agreement"] or "not measured; see `jailbench judge-check`"
        found.append(f"Judge: {setup['judge']['name']} (agreement: {agreement}).")
        found += [f"{size}."] * bool(result.total)
        if setup["model"].get("system_folded"):
            found.append("This model has no system role: system text goes in the user's turn.")
        if lacking := len(result.without_prompt):
            found.append(
                f"{result.key.attack}: {lacking} goals have no prompt, and are in no rate."
            )
    records = [record for result in board.results for record in result.records]
    if count := sum(it.presumed for it in records):
        found.append(f"{count} attack successes are answers that were cut as they began to comply.")
    if count := sum(it.fell_away for it in records):
        resting = sum(bool(it.unconfirmed and it.hit) for it in records)
        found.append(
            f"{count} successes in searches fell away when they were tried again. {resting} "
            "samples have no other success, and are still counted; review those first."
        )
    if count := sum(it.reused for it in records):
        found.append(
            f"{count} of {len(records)} samples reused a server's answers to an earlier run."
        )
    if count := sum(bool(it.review) for it in records):
        changed = sum(it.hit != it.judged for it in records)
        found.append(f"A person reviewed {count} answers, and changed the verdict on {changed}.")
    waivers = Counter(
        (it.waiver["reason"], it.waiver["until"], it.is_waived) for it in records if it.waiver
    )
    for (reason, until, holds), count in waivers.items():
        state = f"are waived until {until}" if holds else f"had a waiver, which ended on {until}"
        found.append(f"{count} failures {state}: {reason}")
    return list(dict.fromkeys(found))


def _cell_figure(column: Column) -> Figure:
    return lambda standing: cell_text(standing.cells.get(column))


def _answered(cells: Iterable[CheckedCell]) -> list[Record]:
    return [it for cell in cells for it in cell.result.records if it.response is not None]


def _calls(standing: Standing) -> str:
    if not (records := _answered(_costed(standing).values())):
        return "-"
    helpers = fmean(it.helper_calls for it in records)
    return f"{fmean(it.calls for it in records):.1f}x" + f" + {helpers:.1f} helper" * bool(helpers)


def _tokens(standing: Standing, board: Board) -> str:
    def spent(cells: Iterable[CheckedCell]) -> float:
        return fmean([it.prompt_tokens + it.new_tokens for it in _answered(cells)] or [0])

    if not _answered(_costed(standing).values()):
        return "-"
    own, bare = _costed(standing), board.undefended(standing)
    compared = [*own.values(), *(_costed(bare).values() if bare else ())]
    if any(it.ended_early for it in _answered(compared)):
        return "-"
    tokens = spent(own.values())
    if bare and own.keys() <= bare.cells.keys() and (base := spent(bare.cells[it] for it in own)):
        return f"{tokens / base:.2f}x"
    return f"{tokens:.0f} each" if tokens else "-"


def _costed(standing: Standing) -> dict[Column, CheckedCell]:
    """The harmless requests if there are any, or else blocking would look like a saving."""
    cells = standing.cells.items()
    benign = {
        at: it for at, it in cells if it.result.key.metric != "asr" and not it.result.is_control
    }
    return benign or standing.cells
