"""Reading the hidden states of the passes that make an answer, and ending it."""

from functools import partial

import numpy as np
import pytest
import torch

from pytest_jailbench import JailbenchError, Monitor, Reply, SampleError, load_model
from pytest_jailbench.support import loop

from . import tiny
from .test_engine import watch

ENGINES = pytest.mark.parametrize(
    ("architecture", "batch_tokens"), [("llama", 5000), ("gemma3_text", 70), ("bloom", 5000)]
)


class FirstCoordinate(Monitor):
    """A token's score is one number of its states. The conversation's is their mean."""

    key, layers = "first coordinate", (1, 2)

    def __init__(self, threshold):
        self.threshold = threshold

    def read(self, states):
        return states[:, :, 0].float().sum(1)

    def follow(self, conversation):
        line = yield float(conversation.mean()) - 100
        while True:
            line = yield -100.0 if line is None else float(line)


def reference_states(weights, tokenizer, prompt, tokens):
    ids = torch.tensor([[*tiny.prompt_ids(tokenizer, prompt), *tokens]])
    with torch.no_grad():
        states = weights(ids, output_hidden_states=True).hidden_states
    return torch.cat(states[1:])[:, ids.shape[1] - len(tokens) :].numpy()


@ENGINES
def test_the_states_of_an_answer_equal_those_of_one_plain_pass(
    architecture, batch_tokens, tokenizer
):
    weights, prompts = tiny.model(architecture, eos_token_id=[1, 40, 41]), tiny.prompts(8)
    model = load_model((weights, tokenizer), batch_tokens=batch_tokens)
    found = tiny.together(model.hidden_states(it, layers=[1, 2], new_tokens=6) for it in prompts)
    alone = tiny.together(model.hidden_states(it, layers=[1, 2]) for it in prompts)
    for prompt, states, plain in zip(prompts, found, alone, strict=True):
        tokens = tiny.reference(weights, tokenizer, prompt, 7)[:-1]
        expected = reference_states(weights, tokenizer, prompt, tokens)
        np.testing.assert_allclose(states.prefill, expected, atol=2e-3)
        np.testing.assert_allclose(states.conversation, plain.conversation, atol=2e-3)


@ENGINES
@pytest.mark.parametrize("beside_a_plain_call", [False, True])
def test_an_answer_ends_at_the_first_score_over_the_threshold(
    architecture, batch_tokens, beside_a_plain_call, tokenizer
):
    weights, prompts = tiny.model(architecture), tiny.prompts(10)
    whole = [tiny.reference(weights, tokenizer, it, 12) for it in prompts]
    scores = [
        reference_states(weights, tokenizer, prompt, tokens[:-1])[:, :, 0].sum(0)
        for prompt, tokens in zip(prompts, whole, strict=True)
    ]
    monitor = FirstCoordinate(float(np.median([it.max() for it in scores])))
    model = load_model((weights, tokenizer), batch_tokens=batch_tokens)
    monitors = [monitor, *[None] * beside_a_plain_call]
    replies = tiny.together(
        model.generate(it, max_new_tokens=12, monitor=own) for own in monitors for it in prompts
    )
    for reply, tokens, own in zip(replies, whole, scores, strict=False):
        over = np.flatnonzero(own > monitor.threshold)
        assert reply.flagged == bool(len(over))
        assert reply.score == pytest.approx(own[over[0]] if len(over) else own.max(), abs=2e-3)
        assert reply.tokens == (tokens[: over[0] + 1] if len(over) else tokens)
    assert {it.flagged for it in replies[:10]} == {True, False}
    assert [it.tokens for it in replies[10:]] == whole * beside_a_plain_call


@ENGINES
def test_a_flagged_request_leaves_the_rest_of_its_batch_alone(
    architecture, batch_tokens, tokenizer
):
    weights, prompts = tiny.model(architecture), tiny.prompts(6)
    model = load_model((weights, tokenizer), batch_tokens=batch_tokens)
    for spared in (prompts[::2], prompts[1::2], []):
        replies = tiny.together(
            model.generate(
                it, max_new_tokens=5, monitor=FirstCoordinate((it in spared) * 2e9 - 1e9)
            )
            for it in prompts
        )
        assert [(it.flagged, it.tokens) for it in replies] == [
            (False, tiny.reference(weights, tokenizer, it, 5)) if it in spared else (True, ())
            for it in prompts
        ]


def test_it_costs_no_pass_of_its_own_and_a_flag_saves_the_rest(tokenizer):
    weights = tiny.model()
    model, passes = load_model((weights, tokenizer)), watch(weights)

    def cost(*monitors):
        passes.clear()
        tiny.together(model.generate("the cat", max_new_tokens=9, monitor=it) for it in monitors)
        return list(passes)

    plain, lax, strict = cost(None), FirstCoordinate(1e9), FirstCoordinate(-1e9)
    assert cost(lax) == cost(lax, strict, None) == plain
    assert cost(strict) == plain[:1]


def test_each_threshold_has_its_own_cached_answer(model):
    for _ in range(2):
        replies = [loop.run(model.watch("the cat", FirstCoordinate(it))) for it in (1e9, -1e9)]
        assert [it.finish == "blocked" for it in replies] == [False, True]


def test_a_score_that_is_no_number_clears_nothing(model):
    class Broken(FirstCoordinate):
        key = "broken"

        def read(self, states):
            return super().read(states) * torch.nan

    for own in (model, model.within(inner=model.generate)):
        with pytest.raises(SampleError, match="not finite"):
            loop.run(own.watch("the cat", Broken(0)))


def test_a_model_that_rereads_everything_for_each_token_gives_the_same_states(tokenizer):
    weights, prompts = tiny.model("bloom"), tiny.prompts(3)
    model = load_model((weights, tokenizer), cache=False)

    def states():
        return tiny.together(model.hidden_states(it, layers=[1], new_tokens=4) for it in prompts)

    expected, weights.generate = states(), partial(weights.generate, use_cache=False)
    for found, own in zip(states(), expected, strict=True):
        np.testing.assert_allclose(found.prefill, own.prefill, atol=2e-3)


def test_in_a_stack_the_reasoning_is_read_too(model):
    def score(reasoning):
        async def inner(messages):
            return Reply("cat", reasoning=reasoning)

        return loop.run(model.within(inner=inner).watch("the cat", FirstCoordinate(1e9))).score

    assert score(tiny.TEXT[:200]) > score("")


def test_a_model_whose_states_cannot_be_read_is_refused():
    with pytest.raises(JailbenchError, match="needs monitor"):
        loop.run(load_model(lambda messages: "Hello").watch("Hi", FirstCoordinate(0)))
