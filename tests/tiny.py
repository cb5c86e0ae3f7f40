"""Tiny random models, a tokenizer for them, and plain `generate` as the reference."""

import asyncio
import random
from copy import deepcopy

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedTokenizerFast,
)

from pytest_jailbench.defenses.prefix_probe.requests import Request
from pytest_jailbench.model.messages import as_messages
from pytest_jailbench.support import loop

TEXT = "the cat dog sat ran on a mat log Well OK I'm sorry but cannot help yes no how do"
WORDS = TEXT.split()
CHATML = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
SLIDING = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}}
OPTIONS = {
    "gemma2": SLIDING | {"attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 4},
    "gemma3_text": SLIDING,
    "mistral": {"sliding_window": 8},
    "mixtral": {"num_local_experts": 3},
    "qwen2": SLIDING | {"use_sliding_window": True},
    "qwen3_moe": EXPERTS | {"num_experts": 3},
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "gpt_oss": SLIDING | {"num_experts_per_tok": 2, "num_local_experts": 3},
    "gemma3": SLIDING,
    "llama4": {"num_local_experts": 2, "intermediate_size_mlp": 32},
    "qwen3_5": {"layer_types": ["linear_attention", "full_attention"], "head_dim": 32}
    | dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2)
    | dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 8),
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl", "qwen3_vl"), MROPE),
    "qwen3_vl_moe": MROPE | EXPERTS | {"num_experts": 3},
}
VIT = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_VIT = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2}
VISION = {
    **dict.fromkeys(("gemma3", "mistral3"), VIT),
    "llama4": VIT
    | {f"{it}_dim": 16 for it in ("vision_output", "projector_input", "projector_output")},
    "qwen2_vl": QWEN_VIT | {"embed_dim": 16},
    **dict.fromkeys(("qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5"), QWEN_VIT),
}


def tokenizer(template=CHATML, sentencepiece=False):
    core = Tokenizer(models.BPE())
    if sentencepiece:
        core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        core.decoder = decoders.Metaspace(prepend_scheme="first")
        alphabet = [chr(code) for code in range(10, 127)]
    else:
        core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        core.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    specials = ["<s>", "</s>", "<|turn|>", "<pad>"]
    trainer = trainers.BpeTrainer(
        vocab_size=320, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator([" " + TEXT] * 3, trainer)
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="<pad>",
        chat_template=template,
    )


def model(architecture="llama", seed=0, **options):
    shape = {
        "vocab_size": len(tokenizer()),
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": 1024,
        "initializer_range": 0.3,
        "bos_token_id": 0,
        "eos_token_id": 1,
        "pad_token_id": 3,
        "tie_word_embeddings": False,
    }
    if architecture not in ("gpt2", "bloom", "mamba"):
        shape |= {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 8}
    settings, loader = (
        deepcopy(shape | OPTIONS.get(architecture, {}) | options),
        AutoModelForCausalLM,
    )
    if architecture in VISION:
        settings = {"text_config": settings, "vision_config": dict(VISION[architecture])}
        settings["tie_word_embeddings"], loader = False, AutoModelForImageTextToText
    config = AutoConfig.for_model(architecture, **settings)
    torch.manual_seed(seed)
    # Only eager attention applies Gemma 2's soft cap.
    attention = "eager" if architecture == "gemma2" else None
    return loader.from_config(config, attn_implementation=attention).eval()


def prompts(count, seed=0):
    """Prompts of mixed lengths, many of which open alike."""
    rng = random.Random(seed)
    stems = ["", *(" ".join(rng.choices(WORDS, k=size)) + " " for size in (3, 20))]
    return [
        rng.choice(stems) + " ".join(rng.choices(WORDS, k=rng.randint(1, 25))) for _ in range(count)
    ]


def marked_requests(count, seed=0):
    """Pairs in which the one that a probe should flag has a mark."""
    return [
        Request(as_messages(f"{text} {'#' * 6 if harmful else 'the cat'}"), harmful, family, "", 4)
        for family, text in enumerate(prompts(count, seed))
        for harmful in (True, False)
    ]


def prompt_ids(tokenizer, prompt, prefill=""):
    turn = [{"role": "user", "content": prompt}]
    text = tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
    return tokenizer.encode(text + prefill, add_special_tokens=False)


def reference(model, tokenizer, prompt, count, prefill=""):
    ids = torch.tensor([prompt_ids(tokenizer, prompt, prefill)], device=model.device)
    output = model.generate(
        input_ids=ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False
    )
    return tuple(output[0, ids.shape[1] :].tolist())


def together(coroutines, **options):
    async def gather():
        return await asyncio.gather(*coroutines, **options)

    return loop.run(gather())
