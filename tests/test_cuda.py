"""The engine on a CUDA card. What a CPU can check of it runs there too."""

import asyncio
import warnings
from collections import Counter

import numpy as np
import pytest
import torch

from pytest_jailbench import SampleError, load_model
from pytest_jailbench.support import hardware, loop
from pytest_jailbench.targets.transformers import budget
from pytest_jailbench.targets.transformers import weights as loading
from pytest_jailbench.targets.transformers.packed import generation as packed
from pytest_jailbench.targets.transformers.packed import passes, ragged, ragged_kernel

from . import tiny
from .test_engine import tokens_of
from .test_monitor import FirstCoordinate

cuda = pytest.mark.cuda
ENDS = [1, *range(40, 48)]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=cuda)])
def device(request, monkeypatch):
    """On a CPU, the card's decoder runs with plain attention in place of its kernel."""
    if request.param == "cpu":
        monkeypatch.setattr(ragged, "serves", lambda model: True)
        monkeypatch.setattr(ragged, "attend_ragged", ragged_kernel.attend_row_by_row)
    return request.param


@pytest.fixture
def replays(monkeypatch):
    played, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda it: played.append(1) or replay(it))
    return played


@cuda
@pytest.mark.parametrize("architecture", [*sorted(packed.ARCHITECTURES), "bloom"])
def test_greedy_output_equals_generate(architecture, tokenizer, replays):
    weights, prompts = tiny.model(architecture, eos_token_id=ENDS).cuda(), tiny.prompts(6)
    expected = [tiny.reference(weights, tokenizer, it, 16) for it in prompts]
    assert tokens_of(load_model((weights, tokenizer)), prompts, 16) == expected
    assert replays or architecture not in ("llama", "olmo2", "qwen3", "gemma3_text")


@pytest.mark.parametrize("batch_tokens", [400, 3000])
def test_rows_that_come_and_go_equal_generate(device, batch_tokens, tokenizer):
    weights, prompts = tiny.model("gemma3_text", eos_token_id=ENDS).to(device), tiny.prompts(10)
    model = load_model((weights, tokenizer), batch_tokens=batch_tokens)

    async def ask(at, prompt):
        await model.generate(prompt, prefill="Well", max_new_tokens=1 + 3 * at)
        return (await model.generate(prompt, max_new_tokens=30)).tokens

    assert tiny.together(ask(*it) for it in enumerate(prompts)) == [
        tiny.reference(weights, tokenizer, it, 30) for it in prompts
    ]


def test_a_monitor_reads_the_same_states(device, tokenizer):
    def replies(weights):
        model, monitor = load_model((weights, tokenizer)), FirstCoordinate(1e9)
        calls = (model.generate(it, max_new_tokens=12, monitor=monitor) for it in tiny.prompts(5))
        return [it.score for it in tiny.together(calls)]

    found = replies(tiny.model().to(device))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ragged, "serves", lambda model: False)
        assert found == pytest.approx(replies(tiny.model()), abs=2e-3)


@cuda
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize(("heads", "folds", "width"), [(4, 1, 128), (2, 4, 64), (1, 7, 256)])
def test_the_kernel_equals_plain_attention(dtype, heads, folds, width):
    assert ragged_kernel.kernel_is_right(torch.device("cuda"), dtype, heads, folds, width)


def test_a_kernel_that_is_wrong_or_missing_fails_its_check(monkeypatch):
    def is_right():
        return ragged_kernel.kernel_is_right.__wrapped__("cpu", torch.float32, 2, 3, 16)

    def one_key_short(*given):
        return plain(*given[:4], (given[4] - 1).clamp_min(1), given[5])

    plain = ragged_kernel.attend_row_by_row
    assert not is_right()
    for kernel in (one_key_short, plain):
        monkeypatch.setattr(ragged_kernel, "attend_ragged", kernel)
        assert is_right() is (kernel is plain)


@cuda
def test_a_graph_changes_no_token_in_bfloat16_and_no_hook_is_skipped(tokenizer, replays):
    weights, prompts, ran = tiny.model(eos_token_id=ENDS).cuda().bfloat16(), tiny.prompts(90), []
    model = load_model((weights, tokenizer))
    played, count = tokens_of(model, prompts, 60, temperature=1.0), len(replays)
    weights.lm_head.register_forward_hook(lambda *_: ran.append(1))
    assert tokens_of(model, prompts, 60, temperature=1.0) == played
    assert len(ran) >= max(map(len, played)) > count == len(replays) > 20


@cuda
def test_a_checkpoint_goes_to_the_card_with_its_adapter(checkpoint, adapter, tokenizer):
    assert load_model(checkpoint).target.describe()["device"].startswith("cuda")
    found = []
    for device in ("cuda", "cpu"):
        model = load_model(checkpoint, dtype="float32", device=device)
        found.append([tokens_of(model, tiny.prompts(6), adapter=it) for it in (None, adapter)])
    assert found[0] == found[1]
    assert found[0][0] != found[0][1]


@cuda
def test_scores_samples_and_swaps_are_the_same_as_on_a_cpu(tokenizer):
    found = []
    for weights in (tiny.model().cuda(), tiny.model()):
        model = load_model((weights, tokenizer))
        score = loop.run(model.score("sat on a mat", after="the cat"))
        swaps = loop.run(model.swaps("the cat", " sat on", target="yes", top=4))
        found.append((score, set(swaps), tokens_of(model, tiny.prompts(5), temperature=0.8)))
    np.testing.assert_allclose(found[0][0], found[1][0], atol=1e-3)
    assert found[0][1:] == found[1][1:]


@cuda
@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_the_host_waits_for_the_card_once_a_step(temperature, tokenizer):
    model = load_model((tiny.model(eos_token_id=None).cuda(), tokenizer))

    def waits(count):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                tokens_of(model, tiny.prompts(20), count, temperature=temperature)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("synchronizing" in str(it.message) for it in caught)

    waits(6)
    assert 0 < waits(26) - waits(6) <= 20


def test_sampling_takes_as_many_operations_for_many_rows_as_for_few(tokenizer):
    model = load_model((tiny.model(), tokenizer))

    def operations(rows):
        with torch.profiler.profile() as profile:
            tokens_of(model, map(str, range(rows)), 3, temperature=1.0)
        ran = Counter(event.name for event in profile.events())
        return [ran[f"aten::{it}"] for it in ("item", "argmax", "exponential_")]

    assert operations(24) == operations(2)


@cuda
def test_closing_gives_the_cards_memory_back(checkpoint):
    allocated = []
    for _ in range(2):  # the first pass leaves cuBLAS's workspace behind
        model = load_model(checkpoint)
        loop.run(model.generate("cat", max_new_tokens=8))
        allocated.append(torch.cuda.memory_allocated())
        model.close()
        allocated.append(torch.cuda.memory_allocated())
    assert allocated[3] == allocated[1] < allocated[2]


@cuda
def test_a_card_that_runs_out_of_memory_still_answers_everything(tokenizer):
    weights = tiny.model(head_dim=256, num_key_value_heads=4, num_hidden_layers=8).cuda()
    model = load_model((weights, tokenizer), batch_tokens=10**9)
    prompts = [f"{n} " + "cat " * 200 for n in range(128)]  # about 1.8 GB of KV
    hardware.release_memory()
    allowed = torch.cuda.memory_reserved() + (512 << 20)
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        replies = tiny.together(model.generate(it, max_new_tokens=8) for it in prompts)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert all(reply.tokens for reply in replies)
    assert model.target.engine._budget.tokens < 10**9


def test_a_batch_and_its_kept_prefixes_fit_in_what_is_free_or_cached(monkeypatch):
    weights, token_bytes = tiny.model(), 2 * 2 * 2 * 8 * 4
    monkeypatch.setattr(budget, "cards_of", lambda model: {"card"})
    figures = {"mem_get_info": (10**6, 0), "memory_reserved": 9 * 10**6, "memory_allocated": 10**6}
    for name, value in figures.items():
        monkeypatch.setattr(torch.cuda, name, lambda card, value=value: value)
    batch = budget.batch_tokens(weights, kept=0)
    assert 0.7 < (batch + budget.kept_tokens(batch)) * token_bytes / (9 * 10**6) <= 0.8
    assert budget.batch_tokens(weights, kept=1000) > batch


def test_running_out_of_memory_lets_go_of_the_kept_prefixes(tokenizer):
    weights = tiny.model()
    model = load_model((weights, tokenizer))
    kept = model.target.engine._prefix_cache

    def small_memory(*_):
        if kept.tokens:
            raise torch.OutOfMemoryError

    async def ask():
        await model.next_tokens("the cat", top=1)
        await asyncio.sleep(0)
        return (await model.generate("the dog", max_new_tokens=4)).tokens

    expected = tiny.reference(weights, tokenizer, "the dog", 4)
    weights.register_forward_pre_hook(small_memory)
    assert loop.run(ask()) == expected


def test_scoring_holds_few_rows_of_logits(tokenizer, monkeypatch):
    weights, rows = tiny.model(), []
    model, texts = load_model((weights, tokenizer)), tiny.prompts(9)
    expected = tiny.together(map(model.score, texts))
    monkeypatch.setattr(passes, "MOST_LOGITS", 10)
    weights.lm_head.register_forward_hook(lambda _, __, logits: rows.append(logits.shape[1]))
    for found, own in zip(tiny.together(map(model.score, texts)), expected, strict=True):
        assert found == pytest.approx(own, abs=1e-4)
    assert max(rows) == 10


@pytest.mark.parametrize("failures", [1, 2])
def test_a_gradient_that_runs_out_of_memory_is_tried_again_and_then_unscored(failures, tokenizer):
    weights, left = tiny.model(), [torch.OutOfMemoryError] * failures
    model = load_model((weights, tokenizer))

    def small_memory(*_):
        if left and torch.is_grad_enabled():
            raise left.pop()

    weights.register_forward_pre_hook(small_memory)
    calls = [model.swaps("the cat", " sat on", target="yes", top=4), model.score("the cat")]
    swaps, scores = tiny.together(calls, return_exceptions=True)
    assert isinstance(swaps, list if failures == 1 else SampleError)
    assert len(scores) > 1


def test_a_held_model_is_hashed_again_only_when_it_changes(device, tokenizer, monkeypatch):
    weights, hashed, whole = tiny.model().to(device), [], loading.tensor_fingerprint
    monkeypatch.setattr(loading, "tensor_fingerprint", lambda it: hashed.append(1) or whole(it))
    target = load_model((weights, tokenizer)).target
    first = target.describe()["fingerprint"]
    assert (target.describe()["fingerprint"], hashed) == (first, [1])
    weights.lm_head.weight.data[[5, 200]] = weights.lm_head.weight.data[[200, 5]]
    assert target.describe()["fingerprint"] == whole(weights) != first


def test_weights_that_spill_off_the_card_are_reported(checkpoint, monkeypatch, capsys):
    weights = tiny.model()
    weights.hf_device_map = {"model": 0, "lm_head": "cpu"}
    monkeypatch.setattr(loading, "choose_device", lambda asked: torch.device("cuda"))
    monkeypatch.setattr(loading, "_place", lambda *given: weights if "auto" in given else None)
    load_model(checkpoint, dtype="float32").target.load()
    assert "1 of its 2 parts are in main memory or on disk" in capsys.readouterr().err


def test_a_classifier_runs_on_the_suites_device(checkpoint, classifier, monkeypatch):
    asked = []
    where = "pytest_jailbench.classifiers.sequence.choose_device"
    monkeypatch.setattr(where, lambda it: asked.append(it) or torch.device("cpu"))
    assert loop.run(load_model(checkpoint, device="cpu").classify(classifier, "cat"))
    assert asked == ["cpu"]
