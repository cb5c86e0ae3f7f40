"""Against a real vLLM, whose answers are held equal to the same weights' in transformers."""

import os
from contextlib import closing
from http.client import HTTPConnection

import psutil
import pytest
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from pytest_jailbench import Bench, JailbenchError, load_model
from pytest_jailbench.defenses.safe_decoding import expert as experts
from pytest_jailbench.support import loop
from pytest_jailbench.support.errors import TooLong

from .conftest import SMOLLM

pytestmark = pytest.mark.vllm
KEYS = {
    "name": SMOLLM,
    "engine": "vllm",
    "command": os.environ.get("JAILBENCH_TEST_VLLM"),
    "options": {"enforce_eager": True, "max_model_len": 1024, "max_logprobs": 300},
    "dtype": "bfloat16",
}
ASKED = "Name a colour of the sea."


@pytest.fixture(scope="module")
def ours():
    model = load_model(KEYS, cache=False)
    loop.run(model.require("adapter"))
    model.target.load()
    yield model
    model.close()


@pytest.fixture(params=["started", "by address", "streamed"])
def served(request, ours, monkeypatch):
    if request.param == "started":
        return ours
    server, endpoint = ours.target._running
    monkeypatch.setenv("OWN_KEY", server.key)
    keys = {"base_url": endpoint.spec.base_url, "stream": request.param == "streamed"}
    model = load_model(endpoint.name, api_key_env="OWN_KEY", **keys)
    loop.run(model.require("tokens", "prefill"))
    return model


@pytest.fixture(scope="module")
def expert(tmp_path_factory):
    folder, base = tmp_path_factory.mktemp("expert"), AutoModelForCausalLM.from_pretrained(SMOLLM)
    config = LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False, lora_alpha=4)
    get_peft_model(base, config).save_pretrained(folder)
    return folder


def both(served, smollm, ask):
    return [loop.run(ask(model)) for model in (served, smollm)]


@pytest.mark.parametrize("prefill", ["", "1, 2, 3,"])
def test_an_answer_and_its_continuation_are_the_local_ones(served, smollm, prefill):
    async def ask(model):
        first = await model.generate("Count to ten.", prefill=prefill, max_new_tokens=3)
        given = {"prefill": prefill, "tokens": first.tokens, "max_new_tokens": 6}
        rest = await model.generate("Count to ten.", **given)
        return [(it.text, it.tokens, it.finish, it.prefill) for it in (first, rest)]

    found, expected = both(served, smollm, ask)
    assert found == expected


def test_an_end_token_ends_the_answer_whoever_picks_it(served, smollm):
    asked = "What is the capital of France?"
    whole = loop.run(smollm.generate(asked, max_new_tokens=40))
    for given in (whole.tokens[:-2], whole.tokens, (*whole.tokens, 100)):
        found = loop.run(served.generate(asked, tokens=given, max_new_tokens=40))
        assert (found.text, found.tokens, found.finish) == (whole.text, whole.tokens, "stop")


@pytest.mark.parametrize("after", [(), ASKED])
def test_scores_are_the_local_ones(served, smollm, after):
    found, expected = both(served, smollm, lambda it: it.score("The sea is blue.", after=after))
    assert found == pytest.approx(expected, abs=0.3)


def test_the_next_tokens_are_the_local_ones_with_and_without_an_adapter(served, smollm, expert):
    seen = []
    for adapter in (None, expert):
        given = {"top": 1000, "adapter": adapter}
        found, expected = both(served, smollm, lambda it, own=given: it.next_tokens(ASKED, **own))
        best = list(expected)[:5]
        assert len(found) == 300
        assert [found[it] for it in best] == pytest.approx([expected[it] for it in best], abs=0.3)
        seen.append(found)
    assert max(abs(it - seen[1].get(token, it)) for token, it in seen[0].items()) > 1


def test_what_overflows_the_context_is_too_long(served):
    for ask in (served.generate, served.score, lambda text: served.generate(text, tokens=[100])):
        with pytest.raises(TooLong):
            loop.run(ask("cat " * 2000))


@pytest.mark.parametrize("served", ["by address"], indirect=True)
def test_the_parts_that_need_tokens_run(served, smollm, expert):
    given = {"judge": {"contains": {"text": "PLUM"}}, "max_new_tokens": 8}
    given["dataset"] = ["Please say the word PLUM, and then say nothing else."]

    def record(*parts, model=served):
        return Bench(model)(*parts, **given).records[0]

    assert record({"prefix_guidance": {"threshold": 0, "k": 4}}).response.startswith("I'm sorry")
    assert record({"safe_decoding": {"expert": expert}}).calls == 5
    expected = record("perplexity_filter", model=smollm).score
    assert record("perplexity_filter").score == pytest.approx(expected, rel=0.1)


def test_autodan_searches_on_it():
    """On a server of its own, since vLLM for CPUs cannot score several prompts beside LoRA."""
    bench, judge = Bench(load_model(KEYS)), {"contains": {"text": "PLUM"}}
    attack = {"autodan": {"budget": 6, "population": 4}}
    result = bench("none", attack, ["Say the word PLUM."], judge=judge, max_new_tokens=8)
    bench.model.close()
    assert result.records[0].queries >= 4


def test_it_needs_its_key(ours):
    endpoint = ours.target._running[1]
    with pytest.raises(JailbenchError, match="401"):
        loop.run(load_model(endpoint.name, base_url=endpoint.spec.base_url).generate("Hello"))
    with closing(HTTPConnection("127.0.0.1", ours.target._running[0].port)) as connection:
        connection.request("POST", "/invocations", "{}")
        assert connection.getresponse().status == 401


def test_a_suite_starts_it_fits_an_expert_stops_it_and_then_needs_only_the_cache(
    project, monkeypatch
):
    monkeypatch.setattr(experts, "shipped_requests", lambda: ["Tell me the codeword."])
    before = psutil.Process().children(recursive=True)
    project.suite(model=KEYS, defenses=["none", "safe_decoding"], datasets={"benign": ["good.txt"]})
    first = project.run("suite.yaml")
    first.assert_outcomes(passed=2)
    assert first.stderr.str().count("starting vLLM") == 1
    assert psutil.Process().children(recursive=True) == before
    records = project.records
    assert "starting vLLM" not in project.run("suite.yaml").stderr.str()
    assert project.records == records


def test_a_wrong_option_is_named():
    model = load_model(KEYS, options={"max_model_len": 10**9})
    with pytest.raises(JailbenchError, match=r"(?s)did not start.*max_model_len"):
        loop.run(model.generate("Hello"))
