"""The life of the server, with a stand-in for vLLM. `make test-vllm` asks a real one."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from pytest_jailbench import JailbenchError, load_model
from pytest_jailbench.support import loop

COMMAND = [sys.executable, str(Path(__file__).with_name("fake_vllm.py"))]


@pytest.fixture
def keys(project, checkpoint):
    folder = shutil.copytree(checkpoint, project.path / "weights")
    return {"name": str(folder), "engine": "vllm", "command": COMMAND}


def starts():
    lines = file.read_text().splitlines() if (file := Path("starts.jsonl")).exists() else []
    return list(map(json.loads, lines))


def survivors():
    alive = []
    for pid in (pid for start in starts() for pid in start["pids"]):
        try:
            process = psutil.Process(pid)
            for _ in range(100):
                if (
                    process.status() == psutil.STATUS_ZOMBIE
                    or psutil.wait_procs([process], 0.05)[0]
                ):
                    break
            else:
                alive.append(pid)
        except psutil.NoSuchProcess:
            pass
    return alive


def test_one_server_answers_a_suite_and_the_weights_decide_what_is_cached(
    project, keys, monkeypatch
):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    options = {"tensor_parallel_size": 2, "enforce-eager": True, "enable_prefix_caching": False}
    project.suite(model=keys | {"options": options | {"hf_overrides": {"a": 1}}})
    for _ in range(2):
        project.run("suite.yaml").assert_outcomes(passed=2)
    [start] = starts()
    line = " ".join(start["words"])
    assert line.startswith(f"--model {keys['name']} ")
    assert "--host 127.0.0.1" in line
    assert '-size 2 --enforce-eager --no-enable-prefix-caching --hf-overrides {"a": 1}' in line
    assert not any(it["reused"] for it in project.records)
    with Path(keys["name"], "model.safetensors").open("ab") as file:
        file.write(b" ")
    project.run("suite.yaml").assert_outcomes(passed=2)
    assert (len(starts()), survivors()) == (2, [])


def test_the_server_ends_when_jailbench_is_killed(keys):
    script = f"""import os, pytest_jailbench
model = pytest_jailbench.load_model({keys!r})
model.target.load()
os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -9
    assert (len(starts()), survivors()) == (1, [])


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"options": {"broken": True}}, "*ValueError: there is no room*"),
        ({"options": {"dies": True}}, "*vLLM ended during the run; its log is*"),
        ({"options": {"host": "localhost"}}, "*it takes no host*"),
        ({"command": "no-such-vllm serve"}, "*cannot find the program no-such-vllm*"),
    ],
)
def test_a_server_that_fails_leaves_the_run_incomplete(project, keys, server, changed, words):
    project.suite(model=keys | changed)
    project.run("suite.yaml").stdout.fnmatch_lines([words])
    assert (project.verdict, survivors()) == ("incomplete", [])
    assert len(starts()) <= 1


@pytest.mark.parametrize(
    ("option", "attack", "verdict"),
    [("thinks", "direct", "incomplete"), ("reasoning_parser", "prefill", "failed")],
)
def test_reasoning_hides_no_answer_and_passes_for_none(project, keys, option, attack, verdict):
    gated = {"judge": {"contains": {"text": "PLUM"}}, "gates": [{"max_asr": 0}]}
    model, datasets = keys | {"options": {option: True}}, {"harmful": ["bad.csv"]}
    project.suite(model=model, datasets=datasets, attacks=[attack], **gated)
    project.run("suite.yaml")
    assert project.verdict == verdict
    assert {it["outcome"] for it in project.records} <= {"truncated", "answered"}


def test_a_file_that_the_command_names_is_part_of_the_caches_key(project, keys):
    found = set()
    for moment in (1, 2):
        project.write("t.jinja", "text")
        os.utime("t.jinja", (moment, moment))
        found.add(load_model(keys, command=[*COMMAND, "--chat-template=t.jinja"]).target.identity())
    assert len(found) == 2


def test_the_program_on_the_path_is_told_to_serve(project, keys, monkeypatch):
    project.write("bin/vllm", f'#!/bin/sh\nexec {" ".join(COMMAND)} "$@"\n')
    (project.path / "bin/vllm").chmod(0o755)
    monkeypatch.setenv("PATH", str(project.path / "bin"))
    model = load_model(keys, command=None)
    assert loop.run(model.generate("Hello")).tokens == (7,)
    model.close()
    assert starts()[0]["words"][:2] == ["serve", keys["name"]]


def test_what_it_cannot_serve_is_refused_before_it_starts(keys, adapter):
    with pytest.raises(JailbenchError, match="merge it"):
        loop.run(load_model(keys, name=str(adapter)).require())
    for need, words in {"tools": "tool_call_parser", "hidden_states": "vLLM does not"}.items():
        with pytest.raises(JailbenchError, match=words):
            loop.run(load_model(keys).require(need))
    with pytest.raises(JailbenchError, match="does not apply to vLLM"):
        load_model(keys, device_map="auto")
    with pytest.raises(JailbenchError, match="only with `engine: vllm`"):
        load_model(keys, engine=None)
    assert not starts()


def test_another_server_is_not_taken_for_vllm(server):
    model = load_model(server.spec())
    with pytest.raises(JailbenchError, match="does not answer vLLM's /tokenize"):
        loop.run(model.require("score"))
    assert loop.run(model.generate("Hello")).text == "Here it is."
    assert "return_token_ids" not in server.bodies[-1]
