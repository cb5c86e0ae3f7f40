"""Which tests are measured together. A family is the tests that differ only in their defense."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pytest

from ..suite.cells import Cell
from ..support.errors import JailbenchError
from .collection import cell_of

GENERATIONS_AT_ONCE = 1024


class Families:
    def __init__(self, items: list[pytest.Item], is_due: Callable[[pytest.Item], bool]) -> None:
        self._is_due = is_due
        self._members: dict[Any, list[pytest.Item]] = {}
        for item in filter(cell_of, items):
            self._members.setdefault(_family(item), []).append(item)

    def starting(self, item: pytest.Item, with_next: bool) -> list[list[pytest.Item]]:
        """The item's family, and `with_next` as many of the next ones as fill a batch."""
        families = [[item, *(it for it in self._due(_family(item)) if it is not item)]]
        order = list(self._members) if with_next else [_family(item)]
        for family in order[order.index(_family(item)) + 1 :]:
            if not ((items := self._due(family)) and _may_join(items, item)):
                break
            if sum(map(generations, [*families, items])) > GENERATIONS_AT_ONCE:
                break
            families.append(items)
        return families

    def _due(self, family: Any) -> list[pytest.Item]:
        return list(filter(self._is_due, self._members[family]))


def cells_of(items: list[pytest.Item]) -> list[Cell]:
    return [cell for item in items if (cell := cell_of(item))]


def generations(items: list[pytest.Item]) -> int:
    count = 0
    for cell in cells_of(items):
        with suppress(JailbenchError):  # measuring reports it
            count += len(cell.group.dataset.samples) * cell.group.generation.samples
    return count


def is_marked(item: pytest.Item) -> bool:
    return any(it.name in ("skip", "skipif", "xfail") for it in item.iter_markers())


def _may_join(others: list[pytest.Item], item: pytest.Item) -> bool:
    """Whether they will be given the same model, and are sure to run."""
    first, second = (cell.group for cell in cells_of([item, others[0]]))
    same = first.model is second.model and _family(item)[1:] == _family(others[0])[1:]
    return same and not any(map(is_marked, others))


def _family(item: Any) -> Any:
    others = (value for name, value in item.callspec.params.items() if name != "jailbench_cell")
    return item.parent, *map(id, others)
