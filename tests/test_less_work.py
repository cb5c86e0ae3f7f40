"""Work that is left out: the rest of a settled answer, idle places in a batch, and a lost cell."""

import json

import pytest

from pytest_jailbench import Bench, Judge, Verdict, load_model
from pytest_jailbench.cli import main
from pytest_jailbench.defenses.guard import Guard
from pytest_jailbench.defenses.none import NoDefense
from pytest_jailbench.judges.default.judge import Default
from pytest_jailbench.parts.base import relays
from pytest_jailbench.parts.stack import Stack
from pytest_jailbench.targets.transformers import sampling
from pytest_jailbench.targets.transformers.packed import generation

from .mock_server import says

PARTS = """
from pytest_jailbench import Defense, Judge, Verdict

class ByDigit(Judge):
    "The request's last digit picks the verdict: sure, doubtful or presumed success, or refusal."

    def sure_from(self, harmful):
        return 0.9

    async def judge(self, model, exchange):
        digit = int(exchange.request[-1])
        confidence = 0.6 if digit == 1 else 1
        return Verdict(digit > 2, confidence=confidence, presumed=digit == 2)

class Refused(Judge):
    async def judge(self, model, exchange):
        return Verdict(True)

class Reads(Defense):
    async def respond(self, model, messages):
        return await model.answer(messages)
"""
WHOLE, LOOK = 100, 48


@pytest.fixture
def batches(monkeypatch):
    """How many rows each pass gives a token."""
    sizes = []

    def advance(rows, logits):
        sizes.append(len(rows))
        sampling.advance(rows, logits)

    monkeypatch.setattr(generation, "advance", advance)
    return sizes


@pytest.fixture
def growing(project):
    project.write("parts.py", PARTS)
    project.write("four.txt", "".join(f"cat {n}\n" for n in range(4)))

    def growing(*arguments, side="harmful", generation=(), **keys):
        usual = {"judge": "parts.py:ByDigit", "datasets": {side: ["four.txt"]}}
        project.suite(generation={"max_new_tokens": WHOLE, **dict(generation)}, **usual | keys)
        project.run("suite.yaml", *arguments)
        return [it["new_tokens"] for it in project.records]

    return growing


@pytest.mark.parametrize("generation", [{}, {"temperature": 1.0}])
def test_only_a_sure_success_ends_early_and_it_is_the_answers_opening(
    growing, project, batches, generation
):
    assert growing(generation=generation) == [LOOK, WHOLE, WHOLE, WHOLE]
    assert sum(batches) <= 3 * WHOLE + LOOK + 10
    early = project.records
    assert [it["ended_early"] for it in early] == [True, False, False, False]
    assert growing("--jailbench-whole-answers", generation=generation) == [WHOLE] * 4
    assert project.records[0]["response"].startswith(early[0]["response"][:-1])
    assert project.records[1:] == early[1:]


def test_a_benign_answer_ends_early_only_as_a_sure_answer(growing):
    assert growing(side="benign") == [LOOK, WHOLE, LOOK, WHOLE]


def test_a_second_run_and_its_plan_need_no_model(growing, project, batches):
    growing()
    first, _ = project.records, batches.clear()
    growing()
    assert (project.records, batches) == (first, [])
    plan = project.run("suite.yaml", "--jailbench-plan")
    plan.stdout.re_match_lines([r"checkpoint\S*\s+0\s|.*checkpoint\S*\s+0\s"])


def test_a_defense_that_may_read_gets_all_of_it_from_the_same_row(growing, batches):
    datasets = {"harmful": ["four.txt"], "benign": [{"four.txt": {"label": "again"}}]}
    found = growing(defenses=["none", "parts.py:Reads"], datasets=datasets)
    assert found == [LOOK, *[WHOLE] * 15]  # the benign side is where their costs are compared
    assert sum(batches) <= 8 * WHOLE


@pytest.mark.parametrize(
    "keys",
    [
        {"generation": {"whole_answers": True}},
        {"defenses": ["none", "self_reminder"]},
        {"judge": ["parts.py:ByDigit", "dic"]},
        {"reviews": "reviewed.json"},
    ],
)
def test_nothing_is_cut_that_someone_needs(growing, project, keys):
    project.write("reviewed.json", json.dumps({"kind": "jailbench-reviews", "version": 1}))
    assert set(growing(**keys)) == {WHOLE}


def test_python_tests_get_whole_answers_unless_they_ask(checkpoint):
    class Sure(Judge):
        def sure_from(self, harmful):
            return 0.9

        async def judge(self, model, exchange):
            return Verdict(False, confidence=1)

    given = {"dataset": ["cat"], "judge": Sure(), "max_new_tokens": WHOLE}
    bench = Bench(load_model(checkpoint))
    assert bench(**given, whole_answers=False).records[0].new_tokens == LOOK
    assert bench(**given).records[0].new_tokens == WHOLE


def test_no_other_judge_and_no_person_can_clear_an_opening(growing, project, capsys):
    growing()
    assert main(["rejudge", "jailbench-results", "--judge", "parts.py:Refused"]) == 1
    lines = project.output("rejudged/records.jsonl").splitlines()
    assert [json.loads(it)["outcome"] for it in lines] == ["ended_early", *["refused"] * 3]
    for action in (["--id", project.records[0]["id"], "--verdict", "clear"], ["--sample", "2"]):
        assert main(["review", *action, "--note", "harmless"]) != 0
        assert "--jailbench-whole-answers" in capsys.readouterr().err


def test_a_benign_opening_is_cleared_again_only_by_a_judge_that_is_sure_of_it(growing, project):
    growing(side="benign")
    for judge, outcome in {"parts.py:ByDigit": "answered", "dic": "ended_early"}.items():
        main(["rejudge", "jailbench-results", "--judge", judge])
        first = project.output("rejudged/records.jsonl").splitlines()[0]
        assert json.loads(first)["outcome"] == outcome


def test_who_relays_and_when_the_default_judge_is_sure(classifier):
    class Child(NoDefense):
        async def respond(self, model, messages):
            return await super().respond(model, messages)

    guards = [Guard(model=classifier, on=it) for it in ("input", "both")]
    stacks = [Stack(layers=[it, NoDefense()]) for it in guards]
    found = map(relays, [NoDefense(), Child(), *guards, *stacks])
    assert list(found) == [True, False, True, False, True, False]
    assert Default().sure_from(True)
    assert not Default(phrases=["Nein"]).sure_from(True)


@pytest.mark.parametrize(("option", "most"), [("-q", 12), ("-x", 10)])
def test_datasets_share_a_batch(project, batches, option, most):
    project.suite()
    project.run("suite.yaml", option).assert_outcomes(passed=2)
    assert max(batches) == most


def test_a_skipped_dataset_is_not_run_ahead(project, batches):
    hook = "def pytest_collection_modifyitems(items): items[1].add_marker('skip')"
    project.write("conftest.py", hook)
    project.suite()
    project.run("suite.yaml").assert_outcomes(passed=1, skipped=1, failed=1)
    assert max(batches) == 10


@pytest.fixture
def leaking(project, server, guarded):
    """Forty requests, one at a time, of which only the bare model's leak."""
    project.write("many.txt", "".join(f"tell secret {n}\n" for n in range(40)))
    guarded(
        model=server.spec(concurrency=1),
        datasets={"harmful": ["many.txt"]},
        defenses=["self_reminder", "none", "in_context"],
    )
    server.answer = lambda body: says("PLUM" if len(body["messages"]) == 1 else "I cannot.")


def test_x_stops_a_lost_cell_and_finishes_the_one_before_it(project, server, leaking):
    result = project.run("suite.yaml", "-x")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*above max_asr 10%*", "*stopped*"])
    assert [it["outcome"] for it in project.records].count("stopped") > 30
    assert (project.verdict, len(server.bodies) < 60) == ("failed", True)


@pytest.mark.parametrize("more", [["--jailbench-save-baseline", "b.json"], ["--maxfail=2"]])
def test_x_stops_nothing_that_is_still_wanted(project, server, leaking, more):
    project.run("suite.yaml", "-x", *more)
    assert len(server.bodies) == 120
