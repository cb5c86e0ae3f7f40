"""A running vLLM, sent each defense's calls in turn: python vllm_server.py WORK.json COMMAND

It prints the seconds from the first request to the last answer, once the server is up and warm.
"""

import json
import os
import sys
import time
from pathlib import Path

from pytest_jailbench import Bench, load_model

os.environ.setdefault("VLLM_CPU_NUM_OF_RESERVED_CPU", "0")  # or it leaves a core idle
work = json.loads(Path(sys.argv[1]).read_text())
options = {"enforce_eager": True, "max_model_len": 4096}
keys = {"engine": "vllm", "command": sys.argv[2], "options": options, "cache": False}
bench = Bench(model := load_model(work["model"], dtype=work["dtype"], **keys))
for defense in work["defenses"]:
    bench(defense, dataset=["Hello"], judge="dic", max_new_tokens=4)
start = time.perf_counter()
for defense in work["defenses"]:
    limits = {"max_new_tokens": work["new_tokens"], "max_unscored": 0.1}
    bench(defense, dataset=work["prompts"], judge="dic", **limits)
print(time.perf_counter() - start)
model.close()
