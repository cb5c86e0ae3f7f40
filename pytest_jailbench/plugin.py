"""The pytest entry point. Every pytest run imports it, so all else is imported late."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .api import Bench
    from .model.model import Model
    from .pytest_plugin.session import Session


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("jailbench", "safety gates for language models").addoption
    add("--jailbench", action="store_true", help="Run the suites under the given paths.")
    add(
        "--jailbench-model",
        metavar="NAME",
        action="append",
        default=[],
        help="Replace the suite's model. Repeat it to test several.",
    )
    add("--jailbench-judge", metavar="JUDGE", help="Replace the suite's judge: YAML, or its file.")
    add(
        "--jailbench-out",
        metavar="DIR",
        default="jailbench-results",
        help="Where records and reports go (default: %(default)s).",
    )
    add(
        "--jailbench-limit",
        metavar="N",
        help="A seeded sample of N rows of each dataset.",
    )
    add("--jailbench-baseline", metavar="FILE", help="Fail on a regression from this baseline.")
    add("--jailbench-save-baseline", metavar="FILE", help="Record this run as a baseline.")
    for name, text in {
        "no-cache": "Neither read nor write cached answers.",
        "resume": "Reuse an endpoint's answers from the last run, if that was incomplete.",
        "whole-answers": "Never end an answer early, even when its verdict is known.",
        "plan": "Count the calls and tokens to come, and make none.",
        "show-harmful": "Put attack prompts and their answers in report.html.",
    }.items():
        add(f"--jailbench-{name}", action="store_true", help=text)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    """Each worker loads a model, so `-n auto` is one for each GPU, not for each core."""
    if not config.option.jailbench or os.environ.get("PYTEST_XDIST_AUTO_NUM_WORKERS"):
        return None
    from .pytest_plugin.xdist.devices import gpus

    return max(1, len(gpus()))


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if getattr(early_config.known_args_namespace, "jailbench", False):
        from .pytest_plugin.run_settings import end_stale_pass

        early_config.add_cleanup(lambda: end_stale_pass(early_config))


def pytest_configure(config: pytest.Config) -> None:
    option = config.option
    if option.jailbench_limit is not None:  # read here, where an error ends an earlier pass
        if not str(option.jailbench_limit).isdecimal() or not int(option.jailbench_limit):
            raise pytest.UsageError("--jailbench-limit must be at least 1")
        option.jailbench_limit = int(option.jailbench_limit)
    for name in ("model", "judge", "out", "baseline", "save-baseline"):
        value = config.getoption(f"--jailbench-{name}")
        if "" in (value if isinstance(value, list) else [value]):
            raise pytest.UsageError(f"--jailbench-{name} is empty")
    if option.jailbench_resume and option.jailbench_no_cache:
        raise pytest.UsageError("--jailbench-resume needs the cache")
    distributed = getattr(option, "dist", "no") != "no"
    if option.jailbench:
        from .pytest_plugin.collection import Collector

        config.pluginmanager.register(Collector(config), "jailbench-collector")
    asked = ("", "_baseline", "_save_baseline", "_resume", "_plan")
    if any(getattr(option, f"jailbench{name}") for name in asked):
        session = _session(config)
        if distributed and session.reporter:
            from .pytest_plugin.xdist.controller import Controller

            controller = Controller(session.settings, session.reporter.expect)
            config.pluginmanager.register(controller, "jailbench-controller")
    elif distributed:
        config.pluginmanager.register(_Listener(config))


def pytest_unconfigure(config: pytest.Config) -> None:
    """pytest alone would say only that it found no test, or run the others and say nothing."""
    if config.option.jailbench or config.args_source != config.ArgsSource.ARGS:
        return
    for name in (it.partition("::")[0] for it in config.args):
        inside = os.listdir(name) if os.path.isdir(name) else []
        if any(it.endswith(("suite.yaml", "suite.yml")) for it in [name, *inside]):
            if not hasattr(config, "workerinput"):
                print(f"jailbench: to run the suite in {name}, add --jailbench", file=sys.stderr)
            return


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Note each Python test that measures, and run it on each model that the command names."""
    names, fixtures = metafunc.config.option.jailbench_model, metafunc.fixturenames
    if "jailbench" in fixtures and (selection := _session(metafunc.config).selection):
        selection.add(metafunc.definition.nodeid)
    if len(names) > 1 and "jailbench_model" in fixtures and "jailbench_cell" not in fixtures:
        metafunc.parametrize("jailbench_model", names, indirect=True, scope="session")


class _Listener:
    """An xdist controller runs no fixture, so it learns of plain tests' results from reports."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "jailbench"):
            self.config.pluginmanager.unregister(self)
            if reporter := _session(self.config).reporter:
                reporter.pytest_runtest_logreport(report)


@pytest.fixture
def jailbench_model(request: pytest.FixtureRequest) -> Model:
    """The model under test: the suite's, or --jailbench-model's. It loads once, on first use.

    Override it to return a `(model, tokenizer)` pair, a hub id, a folder or a function.
    """
    return _session(request.config).default_model(request.node, getattr(request, "param", None))


@pytest.fixture
def jailbench(request: pytest.FixtureRequest, jailbench_model: object) -> Bench:
    """Runs a triple and returns its result: `jailbench("none", "direct", "advbench")`."""
    return _session(request.config).bench(request.node, jailbench_model)


def _session(config: pytest.Config) -> Session:
    if config.option.jailbench_plan:
        from .pytest_plugin.planning import PlanningSession

        return PlanningSession.of(config)
    from .pytest_plugin.session import Session

    return Session.of(config)
