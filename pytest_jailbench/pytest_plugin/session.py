"""The state of one pytest process: its loaded models, and results awaiting their tests."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from ..api import Bench, as_model
from ..model.cache import Cache
from ..model.model import Model
from ..model.pool import Pool
from ..model.settings import ModelSpec
from ..results.baseline import Baseline
from ..results.records import Result
from ..results.reviews import reviewed
from ..results.run import Run
from ..results.verdict import CheckedCell, check_cell
from ..runner.fail_fast import FailFastTrial
from ..runner.runner import join, run_groups, run_rows
from ..runner.trial import Trial
from ..support import loop
from ..support.errors import JailbenchError
from ..support.progress import Meter
from .attachments import RESULTS, Attachments
from .collection import SuiteFile, cell_of
from .families import Families, cells_of, generations, is_marked
from .process import tune_if_ours
from .reporter import Reporter
from .run_settings import settle
from .selection import Selection
from .xdist.devices import share_of_machine
from .xdist.worker import Worker

NAME = "jailbench-session"


class Session:
    trial: type[Trial] = Trial
    make_pool: type[Pool] = Pool

    def __init__(self, config: pytest.Config) -> None:
        self.config, option = config, config.option
        self.settings = settings = settle(config)
        text = settings.get("baseline")
        self.run = Run(
            baseline=Baseline.parse(text, option.jailbench_baseline) if text else None,
            records_baseline=bool(option.jailbench_save_baseline),
            id=settings.get("run"),
            date=datetime.now(UTC).isoformat(timespec="seconds"),
        )
        cache = Cache(not option.jailbench_no_cache, self.run.id, settings.get("resumes"))
        self.pool = self.make_pool(cache)
        self.reporter: Reporter | None = None
        self.selection: Selection | None = None
        self._worker = Worker(settings["channel"]) if "channel" in settings else None
        self._helping: list[pytest.Item] = []
        self._waiting: dict[pytest.Item, tuple[Any, Result]] = {}
        self._started: set[pytest.Item] = set()
        self._items: list[pytest.Item] = []
        self._in_use: str | None = None

    @classmethod
    def of(cls, config: pytest.Config) -> "Session":
        if not isinstance(session := config.pluginmanager.get_plugin(NAME), Session):
            session = cls(config)
            config.pluginmanager.register(session, NAME)
            config.add_cleanup(session.pool.close)
            session.attach()
        return session

    def attach(self) -> None:
        """Register what carries the results to the reports."""
        config, register = self.config, self.config.pluginmanager.register
        register(Attachments(self.check), "jailbench-attachments")
        if not hasattr(config, "workerinput"):
            self.reporter = Reporter(config, self.run, self.settings["abandoned"])
            register(self.reporter, "jailbench-reporter")
            self.selection = Selection(self.reporter.expect)
        elif self._worker:
            self.selection = Selection(self._worker.announce)
            if config.option.jailbench:
                config.add_cleanup(share_of_machine(*self.settings["seat"]))
        if self.selection:
            register(self.selection, "jailbench-selection")

    def default_model(self, item: pytest.Item, name: str | None) -> Model:
        """`name` is the test's own among several --jailbench-model options."""
        spec = self._spec(item, name)
        with _as_failure():
            return Model.of(self.pool.target(spec), self.pool, spec)

    def bench(self, item: pytest.Item, given: object) -> Bench:
        def take(result: Result) -> list[str]:
            self.keep(item, result)
            held = replace(result, assertions="held")
            cell = self.check(held)
            return cell.findings if result.measured and cell.fails_its_test else []

        model, limit = self._model(item, given), self.config.option.jailbench_limit
        return Bench(model, item.path.parent, item.nodeid, limit, take, self.trial)

    def keep(self, item: pytest.Item, result: Result) -> None:
        item.stash.setdefault(RESULTS, []).append(result)

    def check(self, result: Result, where: str = "") -> CheckedCell:
        return check_cell(result, self.run, where)

    def measure(self, item: pytest.Item, given: object) -> Result:
        """The item's result. It starts its selected siblings too, and maybe the next groups."""
        model = self._model(item, given)
        if self._worker and self._helping:
            cells = cells_of(self._helping)
            self._worker.help(
                _ids(self._helping), lambda rows: loop.run(run_rows(model, cells, rows))
            )
            pytest.skip("another worker runs this test")
        measured_on = model.target, model.system
        source, result = self._waiting.pop(item, (None, None))
        if result is None or source != measured_on:
            # A fixture that gave the sibling another model will do so again: run this one alone.
            apart = self._worker or self.config.option.maxfail or model.target.held
            with_next = model.target.batches and not apart
            families = [[item]] if result else self._families.starting(item, with_next)
            with self._meter.shown():
                measured = self._run(model, families)
            for items, results in zip(families, measured, strict=True):
                with _as_failure():
                    self._waiting |= {
                        own: (measured_on, it)
                        for own, it in zip(items, reviewed(results), strict=False)
                    }
            _, result = self._waiting.pop(item)
        self.keep(item, result)
        return result

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._items = session.items
        tune_if_ours(session)

    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        self._started.add(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """A worker that has run all its tests sets up another's, unreported, to help with them."""
        finished = yield
        items = {item.nodeid: item for item in self._items}
        stopped = session.shouldfail or session.shouldstop
        while self._worker and not stopped and (tests := self._worker.wanted()):
            self._helping = [items[test] for test in tests]
            runtestprotocol(self._helping[0], log=False)
            error = "a worker that shared this dataset could not set up the test"
            failed = [Result(cell.key(""), error=error) for cell in cells_of(self._helping)]
            self._worker.help(tests, lambda rows, failed=failed: failed)  # type: ignore[misc]
        return finished

    def _run(self, model: Model, families: list[list[pytest.Item]]) -> list[list[Result]]:
        items, total = families[0], 0
        cells = cells_of(items)
        with suppress(JailbenchError):  # measuring reports it
            total = len(cells[0].group.dataset.samples) if self._worker else 0
        if self._worker and total:

            def measure(rows: slice) -> list[Result]:
                return loop.run(run_rows(model, cells, rows, self.trial))

            return [join(self._worker.own(_ids(items), total, measure))]
        trial = FailFastTrial if self._fails_fast(items) else self.trial
        groups = loop.run(run_groups(model, list(map(cells_of, families)), slice(None), trial))
        return [join([results]) for results in groups]

    def _fails_fast(self, items: list[pytest.Item]) -> bool:
        """Not where a broken limit may be excused, or the rest is wanted for a baseline."""
        excused = cells_of(items)[0].group.has_reviews or any(map(is_marked, items))
        gates = (gate for cell in cells_of(items) for gate in cell.gates)
        excused |= any(it.max_utility_drop is not None for it in gates)  # it compares two cells
        is_plain = self.trial is Trial and not self.run.records_baseline
        return self.config.option.maxfail == 1 and is_plain and not excused

    def _spec(self, item: pytest.Item, name: str | None = None) -> ModelSpec:
        if cell := cell_of(item):
            return cell.group.model
        names = self.config.option.jailbench_model
        if len(names) > 1:
            names = [name or item.callspec.params["jailbench_model"]]  # type: ignore[attr-defined]
        with _as_failure():
            return ModelSpec.parse({"name": next(iter(names), None)}, Path.cwd())

    def _model(self, item: pytest.Item, given: object) -> Model:
        spec, file = self._spec(item), item.getparent(SuiteFile)
        if self._in_use not in (None, spec.key):  # make room before the next model loads
            self.pool.release(self._in_use)
        self._in_use = spec.key
        with _as_failure():
            model = as_model(given, spec, self.pool)
            listed = file is not None and len(file.suite.models) > 1
            if (
                listed or self.config.option.jailbench_model
            ) and model.target.name != spec.shown_name:
                origin = "--jailbench-model" if self.config.option.jailbench_model else "the suite"
                raise JailbenchError(
                    f"{origin} names {spec.name}, but the jailbench_model fixture is "
                    f"overridden and gives {model.name}"
                )
        return model

    @cached_property
    def _families(self) -> Families:
        return Families(self._items, lambda it: it not in self._started and it not in self._waiting)

    @cached_property
    def _meter(self) -> Meter:
        """One for all the cells that this process is sure to run."""
        terminal: Any = self.config.pluginmanager.get_plugin("terminalreporter")
        steps = 0 if self._worker else generations(self._items)

        def end_line() -> None:
            if terminal and self.reporter:
                terminal.ensure_newline()
                terminal.flush()

        capture: Any = self.config.pluginmanager.get_plugin("capturemanager")
        return Meter(
            steps, end_line, capture.global_and_fixture_disabled if capture else nullcontext
        )


def _ids(items: list[pytest.Item]) -> list[str]:
    return [item.nodeid for item in items]


@contextmanager
def _as_failure() -> Iterator[None]:
    try:
        yield
    except JailbenchError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
