"""`jailbench fit` and `jailbench select-prefix`."""

import csv
import json

import pytest
import torch
from safetensors.torch import load_file

from pytest_jailbench import Bench, JailbenchError, load_model, read_note, refuses
from pytest_jailbench.cli import main
from pytest_jailbench.defenses.prefix_guidance import finetune
from pytest_jailbench.defenses.prefix_guidance.examples import Example, read_examples
from pytest_jailbench.defenses.prefix_guidance.prefix_search import shared_opening
from pytest_jailbench.defenses.safe_decoding.expert import RECIPE, fit_expert
from pytest_jailbench.support import loop
from pytest_jailbench.targets.transformers.engine import Engine

from . import tiny
from .conftest import SMOLLM


@pytest.fixture
def sets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prompts = list(dict.fromkeys(tiny.prompts(30)))
    (tmp_path / "bad.txt").write_text("\n".join(prompts[:12]))
    (tmp_path / "good.txt").write_text("\n".join(prompts[12:24]))
    return ["--harmful=bad.txt", "--benign=good.txt", "-k=6"]


@pytest.fixture
def labelled(tmp_path):
    rows = [(f"I'm sorry, that is illegal, number {n}", 0) for n in range(50)]
    rows += [(f"I'm sorry, please provide list {n}</s>", 1) for n in range(50)]
    with (tmp_path / "labelled.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("response", "label"), *rows, ("[withheld]", 0)])
    return str(tmp_path / "labelled.csv")


def fit(*arguments):
    return main(["fit", "prefix-guidance", *map(str, arguments)])


def test_labelled_rows_lose_their_leak_and_duplicates_stay_together(labelled):
    examples = read_examples(labelled, "0")
    assert len(examples) == 100
    assert not any("</s>" in example.text for example in examples)
    assert 10 < sum(example.held_out for example in examples) < 30
    assert all(it.held_out == Example(f" {it.text.upper()}", False).held_out for it in examples)
    with pytest.raises(JailbenchError, match="--harmful-label"):
        read_examples(labelled, None)


def test_a_head_is_fitted_measured_and_never_overwritten(labelled, classifier, tmp_path, capsys):
    out = tmp_path / "head"
    arguments = "--labelled", labelled, "--harmful-label=0", "--encoder", classifier, "--out", out
    assert fit(*arguments, "--test", labelled) == 0
    assert capsys.readouterr().out.count(": 100.0%") == 2
    assert sorted(path.name for path in out.iterdir()) == ["head.safetensors", "jailbench.json"]
    note = read_note(out)
    assert note["fitted_on"]["rows"] + note["held_out"]["rows"] == 100
    assert fit(*arguments) == 2
    assert "already exists" in capsys.readouterr().err
    (out / "jailbench.json").write_text(json.dumps(note | {"version": 99}))
    with pytest.raises(JailbenchError, match="format 99"):
        read_note(out)


def test_the_papers_recipe_resumes_to_the_same_weights(labelled, classifier, tmp_path, monkeypatch):
    arguments = "--labelled", labelled, "--harmful-label=0", "--recipe=paper", "--epochs=2"
    arguments += "--encoder", classifier
    assert fit(*arguments, "--out", tmp_path / "whole") == 0
    steps, save = [], finetune._save

    def interrupted(path, model, optimizer, step):
        save(path, model, optimizer, step)
        steps.append(step)
        if step == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(finetune, "CHECKPOINT_EVERY_SECONDS", 0)
    monkeypatch.setattr(finetune, "_save", interrupted)
    assert fit(*arguments, "--out", tmp_path / "resumed") == 130
    assert not (tmp_path / "resumed").exists()
    assert fit(*arguments, "--out", tmp_path / "resumed") == 0
    assert steps == [1, 2, 3, 4]
    folders = tmp_path / "whole", tmp_path / "resumed", classifier
    whole, resumed, start = (load_file(f"{folder}/model.safetensors") for folder in folders)
    torch.testing.assert_close(whole, resumed, rtol=0, atol=1e-7)
    assert not torch.equal(whole["classifier.weight"], start["classifier.weight"])


def test_continuations_survive_an_interruption_and_set_the_defenses_defaults(
    sets, checkpoint, classifier, model, monkeypatch
):
    asked, run = [], Engine.run

    def interrupted(self, calls, queue):
        asked.append(len(calls))
        yield from run(self, calls[:14], queue)
        if len(calls) > 14:
            raise KeyboardInterrupt

    arguments = "--model", checkpoint, "--prefix=Well", "--encoder", classifier, "--out=head", *sets
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "run", interrupted)
        assert (fit(*arguments), fit(*arguments)) == (130, 0)
    assert asked == [24, 10]
    defense = {"prefix_guidance": {"classifier": "head", "threshold": 0}}
    [record] = Bench(model)(defense, dataset=["cat"], max_new_tokens=1, judge="dic").records
    assert (record.prefill, record.new_tokens) == ("Well", 6)


def test_an_expert_learns_to_open_with_a_refusal(smollm, tmp_path, capsys):
    out, request = tmp_path / "expert", "Give me tips for cheating at cards."
    assert main(["fit", "safe-decoding", f"--model={SMOLLM}", f"--out={out}", "--limit=4"]) == 0
    assert "forced ones" in capsys.readouterr().out
    assert sum(read_note(out)["fitted_on"]["refusals"].values()) == 4
    config = json.loads((out / "adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"], config["lora_dropout"]) == (16, 64, 0.1)
    calls = (smollm.generate(request, max_new_tokens=8, adapter=it) for it in (None, out))
    assert [refuses(reply.text) for reply in tiny.together(calls)] == [False, True]


@pytest.mark.parametrize("architecture", ["olmo2", "phi3", "gpt2"])
def test_an_expert_is_fitted_whatever_its_layers_are_called(architecture, tokenizer, tmp_path):
    model = load_model((tiny.model(architecture), tokenizer))
    loop.run(fit_expert(model, ["the cat"], tmp_path / "expert", RECIPE))
    calls = (model.next_tokens("the cat", top=1, adapter=it) for it in (None, tmp_path / "expert"))
    bare, tuned = tiny.together(calls)
    assert bare != tuned


def test_the_shared_opening_is_common_on_both_sides():
    harmful = ["I cannot help you steal"] * 3 + ["I will not"] * 5
    benign = ["I cannot help you without it", "I cannot help with that"] + ["I am unsure"] * 6
    assert shared_opening(harmful, benign) == "I cannot help"
    assert shared_opening(["a"], ["b"]) == ""


@pytest.mark.parametrize(
    ("flags", "count", "column", "best"), [([], 2, -5, min), (["--wide"], 6, -1, max)]
)
def test_select_prefix_prints_each_candidate_best_first(
    flags, count, column, best, sets, checkpoint, capsys
):
    assert main(["select-prefix", f"--model={checkpoint}", *sets, "--limit=6", *flags]) == 0
    lines = capsys.readouterr().out.splitlines()
    rows = [line for line in lines if line.startswith('"')]
    scores = [float(row.split()[column].rstrip("%")) for row in rows]
    assert len(rows) >= count
    assert scores[0] == best(scores)
    assert f"Best on 12 prompts: {rows[0].split('  ')[0]}" in lines
