"""Turns suite files into parametrized tests."""

import os
import re
from collections.abc import Generator, Iterator
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from ..reports.text import show_command
from ..results.gates import gaps
from ..results.records import Result
from ..suite.built_in import named
from ..suite.cells import Cell, Group
from ..suite.loading import Suite, load_judge, load_suite
from ..support.errors import JailbenchError, inert

NO_SUITE = (
    "--jailbench found no suite: name a YAML file, a folder that holds a suite.yaml or "
    "*.suite.yaml, or one that `jailbench list` shows"
)


class Collector:
    """Registered only with --jailbench."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.found = False
        # A built-in suite's name serves wherever no file or folder has it.
        names = [it for it in config.args if not os.path.exists(it) and named(it)]
        self._built_in = {name: file for it in names for name, file in named(it).items()}
        config.args[:] = [it for it in config.args if it not in names]

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> "SuiteFile | None":
        if file_path.suffix not in (".yaml", ".yml"):
            return None
        by_name = file_path.stem == "suite" or file_path.stem.endswith(".suite")
        if not (by_name or parent.session.isinitpath(file_path)):
            return None
        return SuiteFile.from_parent(parent, path=file_path)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self.found |= isinstance(collector, SuiteFile)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        for name, path in self._built_in.items():
            items += session.genitems(SuiteFile.from_parent(session, path=path, nodeid=name))
        if not (self.found or any(map(measures, items)) or session.testsfailed):
            self._fail(session)
        return (yield)

    def _fail(self, session: pytest.Session) -> None:
        if not hasattr(self.config, "workerinput"):
            raise pytest.UsageError(NO_SUITE)
        # A worker cannot raise it, but its collection errors reach the controller.
        session.ihook.pytest_collectreport(report=pytest.CollectReport("", "failed", NO_SUITE, []))


class SuiteFile(pytest.Module):
    """A module made from YAML: a class for each group, with its cells as parameters."""

    @cached_property
    def suite(self) -> Suite:
        option = self.config.option
        name = self.nodeid or self.path.name
        try:
            judge = load_judge(option.jailbench_judge) if option.jailbench_judge else None
            models, limit = option.jailbench_model, option.jailbench_limit
            return load_suite(self.path, name, models, limit, judge, option.jailbench_whole_answers)
        except JailbenchError as error:
            raise self.CollectError(str(error)) from None

    def _getobj(self) -> ModuleType:
        module = ModuleType(self.path.stem)
        module.__file__ = str(self.path)
        groups: dict[Group, list[Cell]] = {}
        for cell in self.suite.cells:
            groups.setdefault(cell.group, []).append(cell)
        for group, cells in groups.items():
            names = _class_names(group, len(self.suite.models) > 1)
            name = next(name for name in names if not hasattr(module, name))
            members = {
                "__test__": True,
                "__module__": module.__name__,
                "jailbench_result": _jailbench_result,
                f"test_{group.metric}": _test(cells),
            }
            setattr(module, name, type(name, (), members))
        return module


def cell_of(item: pytest.Item) -> Cell | None:
    cell = getattr(item, "callspec", None) and item.callspec.params.get("jailbench_cell")  # type: ignore[attr-defined]
    return cell if isinstance(cell, Cell) else None


def measures(item: object) -> bool:
    """Whether it is a suite's cell, or a Python test that asks for the `jailbench` fixture."""
    return not {"jailbench", "jailbench_cell"}.isdisjoint(getattr(item, "fixturenames", ()))


def _class_names(group: Group, by_model: bool) -> Iterator[str]:
    wrapped = group.metric == "asr" or group.is_control
    name = group.source.label + (f"-{group.attack.label}" if wrapped else "")
    name = f"{group.model.title}-{name}" if by_model else name
    name = re.sub(r"[^\w.,=()+-]+", "_", name)  # brackets and colons have meaning in a node id
    while True:
        yield name
        name += "_"


@pytest.fixture
def _jailbench_result(self: Any, request: pytest.FixtureRequest, jailbench_model: object) -> Result:
    """Measuring is set-up, so that a broken run is an error and only a breach is a failure."""
    if request.config.getoption("setuponly", False):
        pytest.skip("--setup-only measures nothing")
    session: Any = request.config.pluginmanager.get_plugin("jailbench-session")
    result: Result = session.measure(request.node, jailbench_model)
    if result.error or not result.scored:
        pytest.fail(inert("\n".join(gaps(result))), pytrace=False)
    return result


def _test(cells: list[Cell]) -> Any:
    @pytest.mark.parametrize(
        "jailbench_cell", cells, ids=[inert(cell.defense.label) for cell in cells]
    )
    def test(
        self: Any, jailbench_cell: Cell, jailbench_result: Result, pytestconfig: pytest.Config
    ) -> None:
        where = Path(pytestconfig.option.jailbench_out, "records.jsonl").as_posix()
        session: Any = pytestconfig.pluginmanager.get_plugin("jailbench-session")
        if (cell := session.check(jailbench_result, where)).fails_its_test:
            lines = [*cell.findings, show_command(pytestconfig.option.jailbench_out)]
            pytest.fail(inert("\n".join(lines)), pytrace=False)

    test.__test__ = True
    return test
