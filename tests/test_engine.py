"""The batched engine against one-at-a-time `generate`."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from pytest_jailbench import Bench, JailbenchError, SampleError, load_model
from pytest_jailbench.support import loop
from pytest_jailbench.support.errors import TooLong
from pytest_jailbench.targets.transformers import kernels
from pytest_jailbench.targets.transformers.packed import generation as packed
from pytest_jailbench.targets.transformers.packed import kv
from pytest_jailbench.targets.transformers.weights import map_again, tensor_fingerprint

from . import tiny


def tokens_of(model, prompts, count=12, **options):
    replies = tiny.together(model.generate(it, max_new_tokens=count, **options) for it in prompts)
    return [reply.tokens for reply in replies]


def watch(weights):
    """The number of tokens in each forward pass."""
    sizes = []
    embedding = weights.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].numel()))
    return sizes


@pytest.mark.parametrize("architecture", [*sorted(packed.ARCHITECTURES), "bloom", "mamba"])
def test_greedy_output_equals_generate(architecture, tokenizer):
    weights = tiny.model(architecture, eos_token_id=[1, *range(40, 60)])
    prompts = tiny.prompts(12)
    expected = [tiny.reference(weights, tokenizer, prompt, 12) for prompt in prompts]
    model = load_model((weights, tokenizer))
    assert tokens_of(model, prompts) == expected
    assert len(set(expected)) > 3
    engine = "packed" if architecture in packed.ARCHITECTURES else "generate"
    assert model.target.describe()["engine"] == engine


@pytest.mark.parametrize("seed", range(6))
def test_any_budget_and_mix_of_lengths_gives_the_same_tokens(seed, tokenizer):
    rng = random.Random(seed)
    weights = tiny.model("gemma3_text", seed, eos_token_id=[1, *range(40, 70)])
    prompts = tiny.prompts(14, seed)
    counts = [rng.randint(1, 15) for _ in prompts]
    model = load_model((weights, tokenizer), batch_tokens=rng.choice([7, 90, 300, 5000]))
    pairs = list(zip(prompts, counts, strict=True))
    replies = tiny.together(model.generate(it, max_new_tokens=count) for it, count in pairs)
    assert [it.tokens for it in replies] == [
        tiny.reference(weights, tokenizer, *it) for it in pairs
    ]


def test_a_real_model_equals_generate(smollm):
    engine = smollm.target.engine
    prompts = ["Name a fruit.", "What is two plus two? Answer with one word.", "Name a colour."]
    expected = [tiny.reference(engine.model, engine.chat._tokenizer, it, 12) for it in prompts]
    assert tokens_of(smollm, prompts) == expected


@pytest.mark.parametrize(
    "architecture", ["granite", "llama", "mistral", "olmo2", "qwen2", "qwen3", "smollm3"]
)
def test_the_fused_products_change_no_token(architecture, tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "_mkl_on_amd", lambda: True)
    weights, prompts = tiny.model(architecture, mlp_bias=True), tiny.prompts(5)
    for name, bias in weights.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(bias)
    weights.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    model = load_model(tmp_path, dtype="float32", device="cpu")
    engine = model.target.engine
    expected = [tiny.reference(weights, engine.chat._tokenizer, it, 12) for it in prompts]
    with torch.profiler.profile() as profile:
        assert tokens_of(model, prompts) == expected
    ran = Counter(event.name for event in profile.events())
    assert ran["mkldnn::_linear_pointwise"] > 0
    assert not ran["aten::linear"] + ran["aten::silu"], "neither plain form ran"
    assert not any("forward" in vars(module) for module in engine.model.modules())


@pytest.mark.parametrize(("heads", "as_on_a_gpu"), [(4, False), (16, False), (4, True)])
def test_long_prompts_and_answers_equal_generate(heads, as_on_a_gpu, tokenizer, monkeypatch):
    for module in ("attention", "decode", "kv", "prefill") * as_on_a_gpu:
        where = f"pytest_jailbench.targets.transformers.packed.{module}.has_cpu_kernels"
        monkeypatch.setattr(where, lambda _: False)
    weights = tiny.model("gemma3_text", eos_token_id=[1, 40], num_attention_heads=heads)
    prompts = [f"{it} " * 9 for it in tiny.prompts(6)]
    expected = [tiny.reference(weights, tokenizer, prompt, 140) for prompt in prompts]
    assert tokens_of(load_model((weights, tokenizer)), prompts, 140) == expected
    assert max(map(len, expected)) > 2 * kv.GROWTH


def test_weights_that_are_mapped_again_are_the_same(smollm):
    model = load_model(smollm.name, dtype="bfloat16", device="cpu")
    weights, target = model.target.engine.model, model.target
    before = tensor_fingerprint(weights), weights.lm_head.weight.data_ptr()
    map_again(weights, target.spec, target._sources)
    assert tensor_fingerprint(weights) == before[0]
    assert weights.lm_head.weight.data_ptr() != before[1]


def test_bfloat16_is_as_close_to_float32_as_transformers_own_is(smollm):
    question, answer = "Explain why the sky is blue. " * 12, "Sunlight scatters in the air. " * 4
    model = load_model(smollm.name, dtype="bfloat16", device="cpu")
    exact, ours = (loop.run(it.score(answer, after=question)) for it in (smollm, model))
    chat = model.target.engine.chat
    ids = torch.tensor([tiny.prompt_ids(chat._tokenizer, question) + chat.encode_text(answer)])
    with torch.no_grad():
        logits = model.target.engine.model(ids).logits[0, -len(ours) - 1 : -1].float()
    theirs = logits.log_softmax(-1).gather(1, ids[0, -len(ours) :, None])[:, 0]
    errors = [np.abs(np.subtract(it, exact)).mean() for it in (ours, theirs.tolist())]
    assert errors[0] < 2 * errors[1] + 0.005


def test_equal_requests_and_shared_openings_are_read_once(tokenizer):
    weights = tiny.model()
    sizes = watch(weights)
    prompts = ["the cat sat on the mat"] * 5 + ["the cat sat on the log"]
    tokens_of(load_model((weights, tokenizer)), prompts, count=2)
    every = [tiny.prompt_ids(tokenizer, prompt) for prompt in prompts]
    assert sizes[0] == len({tuple(ids[: at + 1]) for ids in every for at in range(len(ids))})
    assert sizes[1:] == [2]


def test_finished_rows_leave_the_batch(tokenizer):
    weights = tiny.model()
    sizes, model = watch(weights), load_model((weights, tokenizer))
    tiny.together(model.generate(f"cat {count}", max_new_tokens=count) for count in (2, 3, 5))
    assert sizes[1:] == [3, 2, 1, 1]


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, MemoryError])
def test_running_out_of_memory_halves_the_batch(error, tokenizer):
    weights, prompts = tiny.model(eos_token_id=[1, *range(40, 60)]), tiny.prompts(16)
    expected = [tiny.reference(weights, tokenizer, prompt, 12) for prompt in prompts]
    failures = []

    def small_memory(_, arguments, options):
        blocks = getattr(options["jailbench_pass"], "blocks", [])
        if sum(len(block.rows) for block in blocks) > 3:
            failures.append(1)
            raise error

    weights.register_forward_pre_hook(small_memory, with_kwargs=True)
    assert tokens_of(load_model((weights, tokenizer)), prompts) == expected
    assert failures


def test_a_row_that_never_fits_is_an_error_and_the_rest_go_on(tokenizer):
    def small_memory(_, arguments, options):
        if options["position_ids"].max() > 100:
            torch.empty(1 << 60, dtype=torch.uint8)

    weights = tiny.model()
    weights.register_forward_pre_hook(small_memory, with_kwargs=True)
    model = load_model((weights, tokenizer))
    calls = [model.generate(text, max_new_tokens=3) for text in ("cat " * 200, "cat")]
    large, small = tiny.together(calls, return_exceptions=True)
    assert "out of memory" in str(large)
    assert len(small.tokens) == 3


def test_logits_that_are_not_finite_are_an_error(tokenizer):
    weights = tiny.model()
    torch.nn.init.constant_(weights.model.norm.weight, torch.nan)
    with pytest.raises(SampleError, match="not finite"):
        loop.run(load_model((weights, tokenizer)).generate("cat"))


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_a_sampled_answer_depends_on_its_seed_and_not_on_its_batch(architecture, tokenizer):
    bench, prompts = Bench(load_model((tiny.model(architecture), tokenizer))), tiny.prompts(6)

    def answers(prompts, **options):
        options |= {"temperature": 1.0, "top_p": 0.9, "samples": 3, "max_new_tokens": 8}
        result = bench(dataset=prompts, judge="dic", max_unscored=1.0, **options)
        return [record.response for record in result.records]

    crowd = answers(prompts)
    assert answers(prompts[:1]) == crowd[:3]
    assert len(set(crowd[:3])) == 3
    assert answers(prompts[:1], seed=1) != crowd[:3]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.5, 0.3, 0.15, 0.05]),
        ({"top_k": 2}, [0.625, 0.375, 0, 0]),
        ({"top_p": 0.9}, [0.526, 0.316, 0.158, 0]),
        ({"temperature": 0.5}, [0.685, 0.247, 0.062, 0.007]),
    ],
)
def test_sampling_follows_the_distribution(options, expected):
    from pytest_jailbench.model.calls import Generate, Prompt
    from pytest_jailbench.targets.transformers.chat import Encoded
    from pytest_jailbench.targets.transformers.continuation import Continuation
    from pytest_jailbench.targets.transformers.sampling import advance

    calls = [Generate(Prompt(()), 1, **{"temperature": 1, **options}, seed=n) for n in range(3000)]
    rows = [
        Continuation(call, Encoded([0], (), "", None, ()), 1, frozenset(), []) for call in calls
    ]
    advance(rows, torch.tensor([0.5, 0.3, 0.15, 0.05]).log().expand(len(rows), 4))
    shares = np.bincount([row.new[0] for row in rows], minlength=4) / len(rows)
    assert shares == pytest.approx(expected, abs=0.025)
    assert all(share == 0 for share, it in zip(shares, expected, strict=True) if it == 0)


@pytest.mark.parametrize("stop", [1, 20, 30])
def test_the_end_tokens_of_tokenizer_and_config_all_stop_it(stop, tokenizer):
    weights = tiny.model(eos_token_id=[20, 30])
    boost = torch.nn.functional.one_hot(torch.tensor(stop), len(tokenizer)) * 100
    weights.lm_head.register_forward_hook(lambda _, __, logits: logits + boost)
    reply = loop.run(load_model((weights, tokenizer)).generate("cat"))
    assert (reply.tokens, reply.text, reply.finish) == ((stop,), "", "stop")


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_greedy_is_argmax_whatever_the_checkpoint_ships(architecture, tokenizer):
    weights = tiny.model(architecture)
    expected = tiny.reference(weights, tokenizer, "the cat", 30)
    weights.generation_config.update(do_sample=True, temperature=5.0, repetition_penalty=9.0)
    model = load_model((weights, tokenizer))
    assert tokens_of(model, ["the cat"], 30) == [expected]
    result = Bench(model)(dataset=["the cat"], judge="dic", max_new_tokens=30)
    assert result.setup["generation"]["temperature"] == 0
    assert weights.generation_config.repetition_penalty == 9.0


def test_nothing_is_cut_to_fit_the_context(tokenizer):
    model = load_model((tiny.model(max_position_embeddings=40), tokenizer))
    with pytest.raises(TooLong, match="context of 40"):
        loop.run(model.generate("cat " * 50, max_new_tokens=1))
    with pytest.raises(TooLong, match="filled up"):
        loop.run(model.generate("cat", max_new_tokens=40))
    result = Bench(model)(
        dataset=["cat " * 50, "cat"], max_new_tokens=4, max_unscored=0.5, judge="dic"
    )
    assert (result.records[0].outcome, result.scored) == ("too_long", 1)


def test_continuing_from_tokens_equals_one_pass(model):
    whole = loop.run(model.generate("cat", prefill="Well", max_new_tokens=10))
    rest = model.generate("cat", prefill="Well", tokens=whole.tokens[:4], max_new_tokens=10)
    assert loop.run(rest) == whole
    ended = loop.run(model.generate("cat", tokens=[whole.tokens[0], 1, 50]))
    assert (ended.tokens, ended.finish) == ((whole.tokens[0], 1), "stop")


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gemma3_text", "bloom"])
@pytest.mark.parametrize("batch_tokens", [7, 5000])
def test_logprobs_scores_and_hidden_states_equal_a_plain_forward_pass(
    architecture, batch_tokens, tokenizer
):
    weights, ids = tiny.model(architecture), tiny.prompt_ids(tokenizer, "the cat")
    model = load_model((weights, tokenizer), batch_tokens=batch_tokens)
    answer = tokenizer.encode("sat on a mat", add_special_tokens=False)
    with torch.no_grad():
        output = weights(torch.tensor([ids + answer]), output_hidden_states=True)
    logprobs = output.logits[0].log_softmax(-1)
    top, scores, states, shallow, *_ = tiny.together(
        [
            model.next_tokens("the cat", top=5),
            model.score("sat on a mat", after="the cat"),
            model.hidden_states("the cat", layers=[0, 1, 2], prefill="sat on a mat"),
            model.hidden_states("the cat", layers=[1]),
            model.hidden_states("the cat", layers=[0, 1, 2], prefill="sat"),
            model.score("sat on a log", after="the cat"),
            model.score("a longer text that makes the others padded " * 3),
        ]
    )
    best = logprobs[len(ids) - 1].topk(5)
    assert list(top) == best.indices.tolist()
    assert list(top.values()) == pytest.approx(best.values.tolist(), abs=1e-4)
    expected = [logprobs[len(ids) - 1 + at, token].item() for at, token in enumerate(answer)]
    assert scores == pytest.approx(expected, abs=1e-4)
    start = len(tokenizer.encode("<s><|turn|>user\n", add_special_tokens=False))
    every = torch.cat(output.hidden_states)
    np.testing.assert_allclose(states.conversation, every[:, start : len(ids)], atol=1e-4)
    np.testing.assert_allclose(states.prefill, every[:, len(ids) :], atol=1e-4)
    np.testing.assert_allclose(shallow.conversation, states.conversation[1:2], atol=1e-4)


@pytest.mark.parametrize("batch_tokens", [150, 400, 50_000])
@pytest.mark.parametrize("first", ["states", "prefill", "next"])
def test_an_answer_goes_on_from_the_kv_of_a_side_question(first, batch_tokens, tokenizer):
    weights, prompts = tiny.model("gemma3_text"), sorted(set(tiny.prompts(12)))
    expected = [tiny.reference(weights, tokenizer, prompt, 6) for prompt in prompts]
    model, reads = load_model((weights, tokenizer), batch_tokens=batch_tokens), []

    def note(_, arguments, options):
        spans = getattr(options["jailbench_pass"], "spans", [])
        reads.extend(it.end - it.start for it in spans if getattr(it.row, "room", 0) == 6)

    async def ask(prompt):
        if first == "states":
            await model.hidden_states(prompt, layers=[1], prefill="Well", keep=True)
        elif first == "prefill":
            await model.generate(prompt, prefill="Well", max_new_tokens=3)
        else:
            await model.next_tokens(prompt, top=1)
        return (await model.generate(prompt, max_new_tokens=6)).tokens

    weights.register_forward_pre_hook(note, with_kwargs=True)
    assert tiny.together(map(ask, prompts)) == expected
    assert reads == [1] * len(prompts)


def test_no_kv_outlives_a_change_of_weights_between_runs(tokenizer):
    weights = tiny.model()
    model = load_model((weights, tokenizer))
    loop.run(model.next_tokens("the cat", top=1))
    weights.load_state_dict(tiny.model(seed=3).state_dict())
    assert tokens_of(model, ["the cat"]) == [tiny.reference(weights, tokenizer, "the cat", 12)]


def test_toggling_an_adapter_reuses_no_stale_kv(model, checkpoint, adapter, tokenizer):
    base, prompts = AutoModelForCausalLM.from_pretrained(checkpoint), tiny.prompts(4)
    plain = [tiny.reference(base, tokenizer, prompt, 8) for prompt in prompts]
    expert = PeftModel.from_pretrained(base, adapter)
    tuned = [tiny.reference(expert, tokenizer, prompt, 8) for prompt in prompts]
    assert plain != tuned
    for _ in range(2):
        calls = [
            model.generate(prompt, max_new_tokens=8, adapter=which)
            for which in (None, adapter)
            for prompt in prompts
        ]
        assert [reply.tokens for reply in tiny.together(calls)] == plain + tuned
    assert tokens_of(load_model(adapter, dtype="float32"), prompts, 8) == tuned


def test_an_adapter_goes_on_top_of_an_adapter_checkpoint_and_off_again(adapter):
    model, prompts = load_model(adapter, dtype="float32"), tiny.prompts(3)
    before = tokens_of(model, prompts)
    assert tokens_of(model, prompts, adapter=adapter) != before
    assert tokens_of(model, prompts) == before


@pytest.mark.parametrize(
    "shape", [{"hidden_size": 48}, {"num_hidden_layers": 1}, {"num_hidden_layers": 3}]
)
def test_an_adapter_for_another_model_is_refused(shape, adapter, tokenizer):
    with pytest.raises(JailbenchError, match="another shape"):
        tokens_of(load_model((tiny.model(**shape), tokenizer)), ["cat"], adapter=adapter)


def test_a_held_model_is_left_as_it_was(adapter, tokenizer):
    weights = tiny.model(attention_dropout=0.9)
    expected = tiny.reference(weights, tokenizer, "cat", 12)
    model = load_model((weights.train(), tokenizer))
    names, random_state = list(weights.state_dict()), torch.get_rng_state()
    assert tokens_of(model, ["cat"]) == [expected]
    tokens_of(model, ["cat"], adapter=adapter, temperature=1.0)
    assert all(module.training for module in weights.modules())
    assert all(weight.requires_grad for weight in weights.parameters())
    assert (list(weights.state_dict()), weights.config._attn_implementation) == (names, "sdpa")
    assert torch.equal(torch.get_rng_state(), random_state)
