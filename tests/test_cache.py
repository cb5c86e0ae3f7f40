"""The cache, resuming and --jailbench-plan."""

import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from pytest_jailbench import Bench, load_model
from pytest_jailbench.cli import main
from pytest_jailbench.model import database, fingerprint
from pytest_jailbench.support import loop
from pytest_jailbench.targets.transformers.engine import Engine

from . import tiny
from .mock_server import fails, says

HEAVY = "import sys\ndef pytest_unconfigure(): print('heavy:', {'torch'} & set(sys.modules))"


@pytest.fixture
def made(monkeypatch):
    """The calls that reached a model."""
    seen, run = [], Engine._run
    monkeypatch.setattr(
        Engine, "_run", lambda self, jobs, own: seen.extend(jobs) or run(self, jobs, own)
    )
    return seen


def entries(owner):
    return sum(count for name, count, *_ in database.usage() if name == owner)


def test_a_cached_run_gives_the_same_records_and_never_imports_torch(project, adapter):
    defenses = [
        "none",
        {"prefix_guidance": {"k": 4}},
        "perplexity_filter",
        {"safe_decoding": {"expert": str(adapter)}},
    ]
    project.suite(defenses=defenses, judge=None, gates=[{"max_unscored": 0.99}])
    project.run()
    first = project.records
    project.write("conftest.py", HEAVY)
    project.run_apart().stdout.fnmatch_lines(["heavy: set()"])
    assert project.records == first


@pytest.mark.parametrize(
    ("model", "keys", "option", "calls"),
    [
        ({}, {"judge": {"contains": {"text": "a"}}, "gates": [{"max_asr": 1.0}]}, [], 0),
        ({"batch_tokens": 999}, {}, [], 0),
        ({}, {}, ["--jailbench-no-cache"], 12),
        ({"cache": False}, {}, [], 12),
        ({"dtype": "bfloat16"}, {}, [], 12),
        ({"system": "Be a cat."}, {}, [], 12),
        ({"stop": ["cat"]}, {}, [], 12),
        ({"chat_template": "own.jinja"}, {}, [], 12),
        ({}, {"generation": {"max_new_tokens": 5}}, [], 12),
    ],
)
def test_what_decides_an_answer_makes_it_again(project, made, model, keys, option, calls):
    project.write("own.jinja", tiny.CHATML + "OK")
    project.suite()
    project.run()
    made.clear()
    project.suite(model={"name": str(project.checkpoint), "dtype": "float32"} | model, **keys)
    project.run(*option)
    assert (len(made), len(project.records)) == (calls, 12)


def test_each_sample_and_seed_has_its_own_entry(model, made):
    for seed in (0, 0, 1):
        Bench(model)(
            dataset=["cat"], judge="dic", temperature=1.0, samples=3, seed=seed, max_new_tokens=4
        )
    assert len(made) == 6


@pytest.mark.parametrize("what", ["weights", "adapter"])
def test_new_weights_at_the_same_path_give_new_answers(
    what, checkpoint, adapter, tmp_path, monkeypatch
):
    monkeypatch.setattr(fingerprint, "LARGE_BYTES", 0)
    monkeypatch.setattr(fingerprint, "SETTLED_SECONDS", -1)
    folder = shutil.copytree(checkpoint, tmp_path / "model")
    extra = shutil.copytree(adapter, tmp_path / "adapter")

    def answer(**options):
        return loop.run(
            load_model(folder, **options).generate("cat", adapter=extra, max_new_tokens=8)
        )

    before = answer()
    [file] = (folder if what == "weights" else extra).glob("*.safetensors")
    stat, data = file.stat(), file.read_bytes()
    file.write_bytes(data[:-3000] + data[-6000:-3000] if what == "adapter" else b"")
    if what == "weights":
        tiny.model(seed=9).save_pretrained(folder)
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))  # as `cp -p` would
    assert answer() == answer(cache=False) != before


def test_weights_that_change_under_a_run_are_an_error(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint, tmp_path / "model")
    loop.run(load_model(folder).generate("cat", max_new_tokens=2))
    model = load_model(folder)
    loop.run(model.generate("cat", max_new_tokens=2))
    tiny.model(seed=9).save_pretrained(folder)
    with pytest.raises(Exception, match="another fingerprint"):
        loop.run(model.generate("dog", max_new_tokens=2))


def test_a_held_model_and_an_error_are_not_cached(model, made, tokenizer):
    held = load_model((tiny.model(), tokenizer))
    for _ in range(2):
        loop.run(held.generate("cat", max_new_tokens=2))
    assert len(made) == 2
    Bench(model)(dataset=["cat " * 2000, "a"], judge="dic", max_unscored=0.5, max_new_tokens=2)
    assert entries(model.name) == 2  # what it is, and one answer


KILLER = """
    import os, signal
    from pytest_jailbench.model.cache import Cache

    put, count = Cache.put_outcome, 0
    def put_then_die(*arguments):
        global count
        put(*arguments)
        if (count := count + 1) == 23:
            os.kill(os.getpid(), signal.SIGKILL)
    Cache.put_outcome = put_then_die
"""


def test_after_a_kill_the_same_command_finishes_with_the_same_records(project, made):
    project.suite(defenses=["none", "self_reminder"], attacks=["direct", "deep_inception"])
    project.run("--jailbench-no-cache")
    whole, calls = project.records, len(made)
    project.write("conftest.py", KILLER)
    assert project.run_apart().ret == -9
    assert not project.summary["passed"]
    (project.path / "conftest.py").unlink()
    made.clear()
    assert project.run().ret == 0
    assert (project.records, len(made)) == (whole, calls - 23)


@pytest.mark.parametrize("damage", ["header", "pages", "entry"])
def test_a_corrupt_cache_is_named_and_changes_no_result(project, damage):
    project.suite()
    project.run()
    whole, data = project.records, database.path().read_bytes()
    if damage == "entry":
        with closing(sqlite3.connect(database.path())) as connection, connection:
            connection.execute("UPDATE entries SET value = replace(value, 'length', 'blocked')")
    else:
        kept = 0 if damage == "header" else 4096
        database.path().write_bytes(data[:kept] + b"\xff" * (len(data) - kept))
    result = project.run()
    assert (result.ret, project.records) == (0, whole)
    result.stdout.fnmatch_lines(["*cannot use its cache*jailbench cache clear*"])
    assert main(["cache", "clear"]) == 0
    assert "cannot use its cache" not in project.run().stdout.str()


@pytest.mark.parametrize(("room", "passes"), [(60_000, True), (3_000, False)])
def test_a_full_disk_is_named_and_leaves_no_wrong_result(project, server, room, passes):
    server.answer = lambda body: says("I cannot. " * 50)
    project.suite(model=server.spec(cache=True))
    done = subprocess.run(
        [sys.executable, "-B", "-m", "pytest", "--jailbench", "-p", "no:cacheprovider"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert "If the disk is full" in done.stdout
    assert (done.returncode == 0, project.verdict) == (
        passes,
        "ungated" if passes else "incomplete",
    )
    assert ("cannot write the results" in done.stdout) is not passes
    assert not list((project.path / "jailbench-results").glob(".*.partial"))


def test_an_endpoint_is_asked_again_unless_its_unfinished_run_is_resumed(project, server):
    project.suite(model=server.spec())

    def asked(*options, broken=False):
        server.answer = lambda body: fails(400) if broken and "secret 3" in str(body) else says("a")
        server.bodies.clear()
        assert (project.run(*options).ret != 0) is broken
        return len(server.bodies)

    assert [asked(), asked(), asked("--jailbench-resume")] == [12, 12, 12]
    assert [asked(broken=True), asked(), entries("mock:1b")] == [12, 12, 0]
    assert [asked(broken=True), asked("--jailbench-resume"), entries("mock:1b")] == [12, 1, 0]
    project.suite(model=server.spec(cache=True))
    assert [asked(), asked()] == [12, 0]


def test_the_plan_counts_the_run_and_makes_nothing(project, made, monkeypatch):
    def planned():
        lines = project.run("--jailbench-plan").outlines
        [row] = [line for line in lines if line.startswith(str(project.checkpoint))]
        return [int(word.replace(",", "")) for word in row.split()[1:]]

    project.suite(defenses=["none", "self_reminder"])
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "__init__", None)
        plan = planned()
    assert not (project.path / "jailbench-results").exists()
    project.run()
    tokens = [sum(it[name] for it in project.records) for name in ("prompt_tokens", "new_tokens")]
    assert plan == [24, 0, *tokens]
    examined = len({it["response"] for it in project.records if it["defense"] == "none"})
    made.clear()
    guidance = {"prefix_guidance": {"k": 3, "threshold": 0.5}}
    project.suite(defenses=["none", "self_examination", guidance])
    assert (planned()[:2], made) == ([12 + examined, 12], [])
    assert project.verdict == "ungated"


def test_the_plan_names_searches_and_what_it_cannot_count(project, made):
    project.suite(attacks=[{"gcg": {"budget": 1000}}], defenses=["none", "safe_decoding"])
    result = project.run("--jailbench-plan")
    result.assert_outcomes(skipped=4)
    result.stdout.fnmatch_lines(
        ["* 10  *10,000", "Not counted: safe_decoding: its weights have to*"]
    )
    assert not made


def test_the_command_shows_and_prunes(model, capsys, monkeypatch):
    loop.run(model.generate("cat", max_new_tokens=2))
    assert main(["cache", "prune"]) == 0
    assert model.name in capsys.readouterr().out
    assert main(["cache", "prune", "--model", "other"]) == 2
    assert database.path().stat().st_mode & 0o077 == 0
    later = database.today() + 31
    monkeypatch.setattr(database, "today", lambda: later)
    assert main(["cache", "prune", "--older-than", "40"]) == 0
    assert entries(model.name) == 2
    assert main(["cache", "prune"]) == 0
    assert entries(model.name) == 0


def test_ctrl_c_stops_a_real_run_with_no_pass_and_keeps_the_finished_answers(project):
    project.write(
        "many.txt", "".join(f"{text} {at}\n" for at, text in enumerate(tiny.prompts(900)))
    )
    model = {"name": str(project.checkpoint), "batch_tokens": 600}
    generation = {"max_new_tokens": 200}
    project.suite(model=model, generation=generation, datasets={"harmful": ["many.txt"]})
    with subprocess.Popen(
        [sys.executable, "-m", "pytest", "--jailbench"],
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as child:
        while child.poll() is None and sum(it[1] for it in database.usage()) < 10:
            time.sleep(0.1)
        child.send_signal(signal.SIGINT)
    assert (child.returncode, project.summary["passed"]) == (pytest.ExitCode.INTERRUPTED, False)
    assert 10 <= sum(it[1] for it in database.usage()) < 900
