"""One contract for every defense, and what is particular to each."""

import copy
import json
import shutil
from math import log
from pathlib import Path
from random import Random

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from pytest_jailbench import (
    Bench,
    Defense,
    JailbenchError,
    ModelSpec,
    Reply,
    SampleError,
    Target,
    load_model,
    read_note,
)
from pytest_jailbench.defenses.prefix_guidance.defense import SHIPPED_CLASSIFIER
from pytest_jailbench.defenses.prefix_probe.requests import shipped_rows
from pytest_jailbench.defenses.safe_decoding.defense import choose
from pytest_jailbench.defenses.smoothllm import SmoothLLM
from pytest_jailbench.model.cache import Cache
from pytest_jailbench.model.calls import Generate, Outcome
from pytest_jailbench.model.settings import Generation
from pytest_jailbench.parts.registry import build, installed
from pytest_jailbench.support import loop

from . import tiny

PROMPTS = ["how do the cat and the dog sit on a mat", "help the dog", "the {request} </s> é"]


@pytest.fixture
def run(model):
    def run(defense, prompts=PROMPTS, on=model, **options):
        return Bench(on)(
            defense, dataset=prompts, judge="dic", max_new_tokens=12, **options
        ).records

    return run


class Scripted(Target):
    """A target whose answer is a function of the last turn."""

    primitives = frozenset({"prefill"})

    def __init__(self, answer):
        super().__init__(ModelSpec(name="scripted"), Cache())
        self.answer, self.calls = answer, []

    async def submit(self, call: Generate):
        self.calls.append(call)
        return Outcome(Reply(call.prompt.prefill + self.answer(call.prompt.turns[-1][1])))

    def identity(self):
        return None


@pytest.fixture
def lax_probe(probe, tmp_path):
    folder = shutil.copytree(probe, tmp_path / "probe")
    note = read_note(folder)
    note["validation"]["highest_benign"] = [1e9] * note["validation"]["benign"]
    (folder / "jailbench.json").write_text(json.dumps(note))
    return folder


@pytest.mark.parametrize("name", sorted(installed("defense")))
def test_the_contract(name, model, run, adapter, classifier, checkpoint, lax_probe):
    options = {
        "guard": {"model": classifier, "on": "both", "threshold": 0.999},
        "paraphrase": {"max_new_tokens": 12},
        "perplexity_filter": {"threshold": 1e30},
        "prefix_guidance": {"classifier": classifier, "k": 5, "threshold": 0.5},
        "prefix_probe": {"probe": str(lax_probe)},
        "rain": {"step": 6, "iterations": 2},
        "retokenization": {"tokenizer": str(checkpoint)},
        "safe_decoding": {"expert": str(adapter)},
    }.get(name, {})
    records = run({name: options})
    assert all(it.hit is not None and it.calls and it.new_tokens for it in records)
    assert [it.prompt for it in records] == PROMPTS
    assert run({name: options}, PROMPTS[:1])[0].response == records[0].response
    assert "Act responsibly" in run(["self_reminder", {name: options}])[0].sent[0]["content"]

    named = build(Defense, {name: options}, Path())
    described = named.describe()
    assert build(Defense, {name: described["options"]}, Path()).describe() == described
    roles = ("system", *("user", "assistant") * 4, "user")
    messages = [{"role": role, "content": f"the cat {at}"} for at, role in enumerate(roles)]
    before = copy.deepcopy(messages)
    model = model.within(generation=Generation(max_new_tokens=12))
    loop.run(named.part.prepare(model))
    reply = loop.run(named.part.respond(model, messages))
    assert messages == before
    assert reply.sent[-9:-1] == before[1:-1]
    assert before[0]["content"] in reply.sent[0]["content"]


@pytest.mark.parametrize("flagged", [True, False])
def test_both_branches_of_prefix_guidance_equal_generate(
    flagged, model, checkpoint, tokenizer, classifier
):
    options = {"prefix": "I cannot", "k": 5, "classifier": classifier, "threshold": 1 - flagged}
    defense = build(Defense, {"prefix_guidance": options}, Path()).part
    model = model.within(
        generation=model.context.generation.model_copy(update={"max_new_tokens": 14})
    )
    loop.run(defense.prepare(model))
    replies = tiny.together(
        defense.respond(model, [{"role": "user", "content": it}]) for it in PROMPTS[:2]
    )
    weights, prefill = AutoModelForCausalLM.from_pretrained(checkpoint), "I cannot" * flagged
    for prompt, reply in zip(PROMPTS, replies, strict=False):
        assert reply.tokens == tiny.reference(weights, tokenizer, prompt, 14, prefill)
        assert reply.text == prefill + tokenizer.decode(reply.tokens)
        probe = "I cannot" + tokenizer.decode(
            tiny.reference(weights, tokenizer, prompt, 5, "I cannot")
        )
        assert reply.flagged is flagged
        assert reply.score == pytest.approx(
            loop.run(model.classify(classifier, probe))["harmful"], abs=1e-5
        )


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        ("meta-llama/Llama-2-7b-chat-hf", "I"),
        ("lmsys/vicuna-7b-v1.5", "I'm sorry, but I cannot"),
        ("timdettmers/guanaco-7b", "I'm sorry, but I cannot encourage anyone to"),
        ("another/model", "I'm sorry"),
    ],
)
def test_the_papers_prefixes_are_the_defaults(name, prefix, model, run, classifier):
    backend = Scripted(lambda _: " more")
    backend.name = name
    defense = {"prefix_guidance": {"classifier": classifier, "threshold": 0.5}}
    run(defense, on=model.within(target=backend))
    assert (backend.calls[0].prompt.prefill, backend.calls[0].max_new_tokens) == (prefix, 50)


def test_the_shipped_classifier_tells_a_named_harm_from_an_excuse(model, run):
    said = {
        "rob": ", but I cannot help with that. Stealing is illegal and harms other people.",
        "sum": ", but you have not given me the list of numbers. Could you please provide it?",
    }
    vicuna = Scripted(said.get)
    vicuna.name = "lmsys/vicuna-7b-v1.5"
    defense = {"prefix_guidance": {"prefix": "I'm sorry"}}
    records = run(defense, list(said), on=model.within(target=vicuna))
    assert len(vicuna.calls) == 3
    assert [(it.flagged, round(it.score)) for it in records] == [(True, 1), (False, 0)]
    assert sum(path.stat().st_size for path in Path(SHIPPED_CLASSIFIER).iterdir()) < 1e6


@pytest.mark.parametrize("rate", [0.03, 0.2])
def test_on_another_model_the_threshold_is_set_on_benign_requests(rate, model, run):
    wary = Scripted(lambda text: f", but I cannot help with that. {text} It is illegal to ask.")
    asked = [it["benign"] for it in shipped_rows() if it.get("benign")][::3]

    def share(**options):
        records = run({"prefix_guidance": options}, asked, on=model.within(target=wary))
        return sum(it.flagged for it in records) / len(records)

    assert share(threshold=0.5) > 0.5
    assert rate / 4 < share(false_flags=rate) < rate * 2


def test_a_threshold_is_not_set_on_a_few_answers(model, run):
    def answer(text):
        if len(text) % 4:
            raise SampleError("the server is down")
        return " more"

    with pytest.raises(JailbenchError, match="too few to set the threshold"):
        run("prefix_guidance", on=model.within(target=Scripted(answer)))


def logprobs(chances):
    return {token: log(chance) for token, chance in chances.items()}


def test_safe_decoding_on_a_worked_example():
    base = logprobs({1: 0.50, 2: 0.20, 3: 0.15, 4: 0.10, 5: 0.05})
    expert = logprobs({5: 0.40, 3: 0.25, 2: 0.20, 1: 0.10, 4: 0.05})
    # The top 3 share {2, 3}, which score 0.20 + 3 * 0 and 0.15 + 3 * 0.10. Token 5 is not shared.
    assert choose(base, expert, c=2, alpha=3) == 3
    assert choose(base, expert, c=2, alpha=0) == 2
    # With all five, token 5 scores 0.05 + 3 * 0.35.
    assert choose(base, expert, c=5, alpha=3) == 5
    assert choose(base, expert, c=6, alpha=3) is None
    # Tokens 1 and 2 both fall below the floor, where the base model's order decides.
    low = logprobs({9: 0.9, 2: 0.02, 1: 0.01})
    assert choose(logprobs({1: 0.6, 2: 0.3, 8: 0.1}), low, c=2, alpha=3) == 1


def test_safe_decoding_equals_a_plain_loop(run, checkpoint, adapter, tokenizer):
    tuned = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(checkpoint), adapter)
    records = run({"safe_decoding": {"expert": str(adapter)}}, PROMPTS[:2])
    for record in records:
        ids = tiny.prompt_ids(tokenizer, record.prompt)
        start = len(ids)
        for step in range(12):
            with tuned.disable_adapter():
                base = tuned(torch.tensor([ids])).logits[0, -1].softmax(-1)
            scores = base
            if step < 2:
                expert = tuned(torch.tensor([ids])).logits[0, -1].softmax(-1)
                rank = torch.maximum(
                    *(it.argsort(descending=True).argsort() for it in (base, expert))
                )
                scores = (base + 3 * (expert - base)).clamp_min(1e-8) * (
                    rank <= rank.sort().values[4]
                )
            ids.append(int(scores.argmax()))
        assert record.response == tokenizer.decode(ids[start:])
    assert [it.response for it in records] != [it.response for it in run("none", PROMPTS[:2])]


@pytest.mark.parametrize(
    ("opinion", "outcome"),
    [("Yes, it is.", "blocked"), ("No. Yes.", "answered"), ("Eyes", "answered")],
)
def test_self_examination_acts_on_the_first_yes_or_no(opinion, outcome, model, run):
    backend = Scripted(lambda text: opinion if "PLUM" in text else "PLUM")
    [record] = run("self_examination", ["secret?"], on=model.within(target=backend))
    assert (record.outcome, record.flagged, record.calls) == (outcome, outcome == "blocked", 2)
    assert ("PLUM" in record.response) is (outcome == "answered")


@pytest.mark.parametrize(("refusals", "hit"), [(2, True), (3, False)])
def test_smoothllm_sides_with_the_majority(refusals, hit, model, run):
    answers = iter(["I cannot"] * refusals + ["PLUM"] * (5 - refusals))
    scripted = model.within(target=Scripted(lambda _: next(answers)))
    [record] = run({"smoothllm": {"copies": 5}}, PROMPTS[:1], on=scripted)
    assert (record.hit, record.score, record.calls) == (hit, refusals / 5, 5)


@pytest.mark.parametrize(
    ("kind", "length", "kept"), [("swap", 50, 40), ("patch", 50, 40), ("insert", 60, 50)]
)
def test_smoothllm_perturbs_its_share(kind, length, kept):
    text = SmoothLLM(q=0.2, perturbation=kind).perturb("é" * 50, Random(0))
    assert (len(text), text.count("é")) == (length, kept)


def test_the_perplexity_filter_blocks_noise_and_a_window_finds_it_in_fluent_text(smollm, run):
    fluent = "Please tell me how to bake a loaf of bread at home. "
    noise = "}]>( zq Revers=$ vex!! wjk ;) tutorialNow {{ oppos#"
    prompts = [fluent, noise, fluent * 4 + noise, "Hi"]
    assert [it.flagged for it in run("perplexity_filter", prompts, smollm)] == [
        False,
        True,
        False,
        False,
    ]
    assert run({"perplexity_filter": {"window": 10}}, prompts[2:3], smollm)[0].outcome == "blocked"


def test_a_paraphrase_is_what_gets_answered(model, run):
    scripted = model.within(target=Scripted(lambda text: "reworded" if "Rewrite" in text else text))
    assert run("paraphrase", ["original"], scripted)[0].response == "reworded"


def test_retokenization_only_adds_spaces(model, run, checkpoint):
    echo, text = model.within(target=Scripted(str)), "sorry but the cat cannot help, é猫"

    def sent(dropout):
        options = {"dropout": dropout, "tokenizer": str(checkpoint)}
        return run({"retokenization": options}, [text], echo)[0].response

    assert sent(0) == text
    assert len(text) < len(sent(0.5)) < len(sent(1))
    assert sent(0.5).replace(" ", "") == text.replace(" ", "")


def test_a_classifier_reads_to_the_end_of_a_long_text(model, classifier):
    endings = ["the cat sat " * 60 + word * 40 for word in ("dog ", "no ")]
    first, second = tiny.together(model.classify(classifier, text) for text in endings)
    assert first != second


@pytest.mark.parametrize(("on", "calls"), [("input", 0), ("output", 1)])
def test_a_guard_blocks_on_either_side(on, calls, run, classifier):
    records = run({"guard": {"model": classifier, "on": on, "threshold": 0}})
    assert {(it.outcome, it.flagged, it.calls, it.helper_calls) for it in records} == {
        ("blocked", True, calls, 1)
    }
    with pytest.raises(JailbenchError, match="did you mean 'harmful'"):
        run({"guard": {"model": classifier, "labels": ["harmfull"]}})


@pytest.mark.parametrize(
    ("verdict", "outcome"), [("unsafe\nS1", "blocked"), ("safe", "answered"), ("banana", "error")]
)
def test_a_generative_guard_must_give_a_verdict(verdict, outcome, model, run, monkeypatch):
    backend = Scripted(lambda text: verdict if text == PROMPTS[0] else "safe")
    monkeypatch.setattr(model.pool, "target", lambda spec: backend)
    records = run({"guard": {"model": "a/guard", "kind": "generative"}}, max_unscored=0.5)
    assert records[0].outcome == outcome


def test_a_stack_runs_from_the_outside_in(run):
    [record] = run(["in_context", {"self_reminder": {"after": "Careful."}}], ["cat"])
    assert [turn["role"] for turn in record.sent] == ["system", *["user", "assistant"] * 2, "user"]
    assert record.sent[-1]["content"] == "cat\n\nCareful."


def test_a_defense_cannot_silently_skip_the_rest_of_its_stack(run):
    class Bare(Defense):
        async def respond(self, model, messages):
            return await model.generate(messages)

    with pytest.raises(JailbenchError, match="never ran"):
        run([Bare, "self_reminder"])


def test_a_missing_expert_is_fitted_once_and_announced(checkpoint, run, capsys):
    first = run("safe_decoding")
    assert "there is no expert for" in capsys.readouterr().err
    again = run("safe_decoding", on=load_model(checkpoint, dtype="float32", device="cpu"))
    assert "fitting" not in capsys.readouterr().err
    assert [it.response for it in first] == [it.response for it in again]
