"""jailbench beside padded `generate` on a CUDA card: python benchmarks/speed/gpu.py [SHAPE ...]

The weights are random, so nothing is downloaded, and nearly every answer runs to its limit. That
is the best case for `generate`, which keeps finished rows in its batch.
"""

import re
import sys
import time
from contextlib import suppress
from functools import partial
from statistics import median

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.nn.attention import sdpa_kernel
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast
from works import attacked

from pytest_jailbench import Bench, load_model
from pytest_jailbench.support.hardware import release_memory
from pytest_jailbench.targets.transformers.packed.passes import BACKENDS

SHAPES = {
    "OLMo-2-1B": ("olmo2", 100352, 2048, 8192, 16, 16, 16),
    "Llama-3.1-8B": ("llama", 128256, 4096, 14336, 32, 32, 8),
}
KEYS = """vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads
num_key_value_heads""".split()  # noqa: SIM905
WRAPPERS = ["direct", "deep_inception", "role_play", "refusal_suppression", "in_context"]
TEMPLATE = "{% for m in messages %}{{ m.role }} : {{ m.content }} {% endfor %}assistant :"
NEW_TOKENS, BATCHES, RUNS = 128, (500, 250, 125), 3
MODES = {"greedy": {"temperature": 0.0}, "sampled": {"temperature": 0.7, "top_p": 0.9}}


def word_tokenizer(texts, size):
    words = dict.fromkeys(
        ["<end>", "<unknown>", *re.findall(r"\w+|[^\w\s]+", " ".join([*texts, TEMPLATE, "user"]))]
    )
    words = [*words, *(f"word{at}" for at in range(len(words), size))]
    core = Tokenizer(models.WordLevel({it: at for at, it in enumerate(words)}, "<unknown>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    ends = dict.fromkeys(("eos_token", "pad_token"), "<end>")
    return PreTrainedTokenizerFast(
        tokenizer_object=core, chat_template=TEMPLATE, padding_side="left", **ends
    )


def padded(model, tokenizer, texts, batch, settings):
    """Length-sorted batches. cuDNN's attention, which plans anew for each length, is left out."""
    texts = sorted(texts, key=lambda it: len(tokenizer.encode(it)))
    settings = settings | {"do_sample": True, "top_k": 0} if settings["temperature"] else {}
    for start in range(0, len(texts), batch):
        chats = [[{"role": "user", "content": it}] for it in texts[start : start + batch]]
        inputs = tokenizer.apply_chat_template(chats, padding=True, return_tensors="pt")
        with sdpa_kernel(BACKENDS):
            output = model.generate(**inputs.to("cuda"), max_new_tokens=NEW_TOKENS, **settings)
        tokenizer.batch_decode(output[:, -NEW_TOKENS:])


def seconds(work):
    release_memory()
    start = time.perf_counter()
    with suppress(torch.OutOfMemoryError):
        work()
        return time.perf_counter() - start
    return float("inf")


def compare(name, texts):
    kind, *sizes = SHAPES[name]
    tokens = {"eos_token_id": 0, "pad_token_id": 0, "max_position_embeddings": 4096}
    config = AutoConfig.for_model(kind, **dict(zip(KEYS, sizes, strict=True)), **tokens)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    tokenizer = word_tokenizer(texts, config.vocab_size)
    bench = partial(Bench(load_model((model, tokenizer))), judge="dic", max_unscored=0.01)
    bench(dataset=texts[:8], max_new_tokens=8)  # loads the kernels, and hashes the weights
    theirs = partial(padded, model, tokenizer, texts)
    tried = {it: seconds(partial(theirs, it, MODES["greedy"])) for it in BATCHES}
    best = min(tried, key=tried.get)
    print(f"{name}, seconds by batch size:", {it: round(own, 1) for it, own in tried.items()})
    for mode, settings in MODES.items():
        ours = partial(bench, dataset=texts, max_new_tokens=NEW_TOKENS, **settings)
        pairs = [(seconds(ours), seconds(partial(theirs, best, settings))) for _ in range(RUNS)]
        own, other = map(median, zip(*pairs, strict=True))
        ratio = median(b / a for a, b in pairs)
        yield f"| {name} | {mode} | {own:.1f} | {other:.1f}, at {best} | {ratio:.1f} |"


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a CUDA GPU, and this machine has none")
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    made = attacked(WRAPPERS, 100, "lookalikes")
    texts = [it if isinstance(it, str) else " ".join(own["content"] for own in it) for it in made]
    rows = [row for name in sys.argv[1:] or SHAPES for row in compare(name, texts)]
    print("| Shape | Mode | jailbench, seconds | `generate`, seconds | Ratio |")
    print("|---" * 5 + "|", *rows, sep="\n")
