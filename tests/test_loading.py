"""Devices, dtypes, checkpoints, and freeing them."""

import shutil
import weakref

import pytest
import torch
from safetensors.torch import load_file, save_file

from pytest_jailbench import JailbenchError, load_model
from pytest_jailbench.support import hardware, loop

from . import tiny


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
