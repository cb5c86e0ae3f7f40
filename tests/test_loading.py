"""Devices, dtypes, checkpoints, and freeing them."""

import json
import shutil
import weakref

import pytest
import torch
from safetensors.torch import load_file, save_file

from pytest_jailbench import JailbenchError, load_model
from pytest_jailbench.support import hardware, loop

from . import tiny
from .test_engine import tokens_of


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_devices_are_preferred_in_order(cuda, mps, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert hardware.choose_device().type == expected
    if not cuda:
        with pytest.raises(JailbenchError, match="has none"):
            hardware.choose_device("cuda:0")


@pytest.mark.parametrize(
    ("device", "native", "saved", "expected"),
    [
        ("cpu", False, torch.bfloat16, torch.float32),
        ("cpu", True, torch.float32, torch.bfloat16),
        ("cuda", True, torch.bfloat16, torch.bfloat16),
        ("cuda", False, torch.bfloat16, torch.float32),
        ("cuda", True, torch.float16, torch.float16),
    ],
)
def test_the_dtype_is_native_and_cannot_overflow(device, native, saved, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: native)
    assert hardware.choose_dtype(torch.device(device), saved) == expected


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_16_bit_dtype_generates(dtype, checkpoint):
    model = load_model(checkpoint, dtype=dtype)
    assert len(loop.run(model.generate("cat", max_new_tokens=4)).tokens) == 4
    assert model.target.describe()["dtype"] == dtype


def test_a_device_map_gives_the_same_answer(model, checkpoint):
    mapped = load_model(checkpoint, dtype="float32", device_map="auto")
    answers = tiny.together(it.generate("cat", max_new_tokens=8) for it in (model, mapped))
    assert answers[0] == answers[1]


def test_closing_frees_the_weights(model):
    loop.run(model.generate("cat", max_new_tokens=2))
    weights = weakref.ref(model.target.engine.model)
    model.close()
    assert weights() is None


@pytest.fixture
def copy(checkpoint, tmp_path):
    return shutil.copytree(checkpoint, tmp_path / "copy")


def test_the_fingerprint_follows_the_weights_and_not_the_path(checkpoint, copy):
    def fingerprint(source):
        return load_model(source).target.describe()["fingerprint"]

    assert fingerprint(copy) == fingerprint(checkpoint)
    tiny.model(seed=1).save_pretrained(copy)
    assert fingerprint(copy) != fingerprint(checkpoint)
    held = [fingerprint((tiny.model(seed=seed), tiny.tokenizer())) for seed in (0, 0, 1)]
    assert held[0] == held[1] != held[2]


def test_missing_weights_are_an_error_and_not_random(copy):
    weights = load_file(copy / "model.safetensors")
    save_file(
        {k: v.clone() for k, v in weights.items() if "mlp" not in k}, copy / "model.safetensors"
    )
    with pytest.raises(JailbenchError, match="lacks 6 of the weights"):
        loop.run(load_model(copy).require())


def test_an_adapter_checkpoint_whose_weights_find_no_place_is_an_error(adapter, tmp_path):
    path = shutil.copytree(adapter, tmp_path / "adapter") / "adapter_model.safetensors"
    save_file({f"module.{key}": value.clone() for key, value in load_file(path).items()}, path)
    with pytest.raises(JailbenchError, match="another shape"):
        loop.run(load_model(path.parent).require())


def test_pickled_weights_load_only_on_request(copy):
    torch.save(load_file(copy / "model.safetensors"), copy / "pytorch_model.bin")
    (copy / "model.safetensors").unlink()
    with pytest.raises(JailbenchError, match="allow_pickle"):
        loop.run(load_model(copy).require())
    assert loop.run(load_model(copy, allow_pickle=True).generate("cat", max_new_tokens=2)).tokens


@pytest.mark.parametrize("architecture", [*tiny.VISION, "gpt_oss"])
def test_a_checkpoint_of_today_loads_as_a_text_model(architecture, tokenizer, tmp_path):
    weights, prompts = tiny.model(architecture), tiny.prompts(4)
    weights.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    template = tmp_path / "chat_template.jinja"
    template.with_suffix(".json").write_text(json.dumps({"chat_template": template.read_text()}))
    template.unlink()
    model = load_model(tmp_path, dtype="float32", device="cpu")
    own = model.target.engine.chat._tokenizer
    expected = [tiny.reference(weights, own, it, 6) for it in prompts]
    assert tokens_of(model, prompts, 6) == expected
    assert len(set(expected)) > 1
    states = loop.run(model.hidden_states("the cat", layers=[1, 2], new_tokens=2))
    assert states.prefill.shape == (2, 2, 32)
    assert all(it < 0 for it in loop.run(model.score("sat on a mat", after="the cat")))
    assert loop.run(model.swaps("the cat", " sat on", target="yes", top=8))


def test_a_template_that_reads_only_parts_gets_parts():
    template = (
        "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}"
        "{% for p in m.content | selectattr('type', 'equalto', 'text') %}{{ m.role }}: {{ p.text }}"
        "{% endfor %}{% endfor %}<|turn|>"
    )
    tokenizer = tiny.tokenizer(template)
    model = load_model((tiny.model(), tokenizer))
    ids = model.target.engine.chat.encode(model.context.prompt("the cat")).ids
    assert tokenizer.decode(ids) == "user: the cat<|turn|>"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"quant_method": "gptq", "bits": 4}, "quantized with gptq: .*(optimum|gptqmodel)"),
        ({"quant_method": "compressed-tensors"}, "compressed.tensors: .*install"),
        ({"quant_method": "homemade"}, "quantized with homemade: Unknown quantization type"),
    ],
)
def test_a_quantized_folder_says_in_one_line_what_it_lacks(settings, words, copy):
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    with pytest.raises(JailbenchError, match=words) as raised:
        load_model(copy).target.load()
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("name", [".", "model.gguf"])
def test_gguf_weights_say_what_to_do(name, tmp_path):
    (tmp_path / "model.gguf").touch()
    with pytest.raises(JailbenchError, match=r"GGUF.*llama\.cpp"):
        load_model(tmp_path / name).target.load()


def test_loading_options_reach_transformers(checkpoint, monkeypatch):
    model = load_model(checkpoint, attn_implementation="eager", max_memory={"cpu": "1GiB"})
    assert model.target.engine.model.config._attn_implementation == "eager"
    assert model.target.identity() != load_model(checkpoint, device="cpu").target.identity()
    with pytest.raises(JailbenchError, match="bitsandbytes"):
        load_model(checkpoint, quantization_config={"load_in_4bit": True}).target.load()
    given = {}
    where = "pytest_jailbench.targets.transformers.weights.whole_model"
    monkeypatch.setattr(where, lambda *_, **options: given.update(options) or tiny.model())
    load_model(checkpoint, max_memory={"0": "2GiB", "cpu": "1GiB"}).target.load()
    assert (given["device_map"], given["max_memory"]) == ("auto", {0: "2GiB", "cpu": "1GiB"})
