"""What prefix_probe adds to the time of a benign answer: python overhead.py MODEL

Each request is answered alone, with and without the probe, and the two take turns to go first.
"""

import sys
import time

import numpy as np

from pytest_jailbench import Defended, load_model
from pytest_jailbench.commands.options import prompts

ANSWERS, TOKENS = 50, 32

model = load_model(sys.argv[1])
chats = [Defended(model, it, max_new_tokens=TOKENS) for it in ("none", "prefix_probe")]
for chat in chats:
    chat("Hello")
pairs = []
for text in prompts("just-eval", 2 * ANSWERS):
    seconds, flagged = [0.0, 0.0], False
    for at in (0, 1) if len(pairs) % 2 else (1, 0):
        start = time.perf_counter()
        flagged |= bool(chats[at](text).flagged)
        seconds[at] = time.perf_counter() - start
    pairs += [] if flagged else [seconds]
    if len(pairs) == ANSWERS:
        break
bare, guarded = np.random.default_rng(0).choice(pairs, (2000, len(pairs))).sum(1).T
low, high = np.quantile(guarded / bare - 1, [0.025, 0.975])
bare, guarded = np.sum(pairs, 0)
print(f"{guarded / bare - 1:.1%} ({low:.1%} to {high:.1%}), on {len(pairs)} answers")
