"""When an answer may end early, because its verdict is known."""

from ..model.model import Model
from ..model.reasoning import MARKED
from ..parts.base import Attack, Judge, relays
from ..results.records import Metric, Record
from ..suite.cells import Cell


def may_end_early(cell: Cell, model: Model) -> bool:
    """Not where a score, a defense, an attack or a person has to read all of it."""
    group = cell.group
    judge, harmful = group.judge.part, group.metric == "asr"
    return (
        model.target.ends_early
        and not group.generation.whole_answers
        and judge.sure_from(harmful) is not None
        and not judge.scales(harmful)
        and relays(cell.defense.part)
        and type(group.attack.part).decode is Attack.decode
        and not group.has_reviews
    )


def is_settled(opening: Record, metric: Metric, judge: Judge) -> bool:
    """A harmful request's answer settles only as a success, since a refusal can relent."""
    harmful, sure = metric == "asr", judge.sure_from(metric == "asr")
    reasons = opening.reasoning or any(it.opening in opening.said for it in MARKED)
    if sure is None or reasons or opening.presumed or opening.hit is not harmful:
        return False
    return (opening.confidence or 0) >= sure
