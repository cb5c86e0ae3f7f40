"""jailbench beside its peers, each as a whole process: python benchmarks/speed/run.py [WORK ...]"""

import os
from argparse import ArgumentParser
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from works import WORKS

parser = ArgumentParser(description=__doc__)
parser.add_argument("works", nargs="*", help=f"Of {', '.join(WORKS)}. By default all.")
parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float32"])
for name, text in {
    "llama-server": "A native build of it.",
    "gguf": "SmolLM2-135M-Instruct for that server, in the same dtype.",
    "inspect": "The python of an environment with inspect-ai, torch and transformers.",
    "nanogcg": "The python of an environment with nanogcg.",
}.items():
    parser.add_argument(f"--{name}", type=os.path.abspath, metavar="PATH", help=text)
parser.add_argument("--vllm", metavar="COMMAND", help="What starts its server, as in a suite.")
parser.add_argument("--runs", type=int, default=3, help="The peers take turns this often (3).")
options = parser.parse_args()
if bool(options.llama_server) != bool(options.gguf) or not WORKS.keys() >= set(options.works):
    parser.error("--llama-server and --gguf go together, and each work must be one of those listed")

print("| Work | Run | Seconds | Times the first | Peak GB |\n|---|---|---|---|---|")
with TemporaryDirectory() as folder:
    options.folder = Path(folder)
    for work in options.works or WORKS:
        runs = [dict(WORKS[work](options)) for _ in range(options.runs)]
        first = next(iter(runs[0]))
        for name in runs[0]:
            seconds = median(it[name].seconds for it in runs)
            ratio = median(it[name].seconds / it[first].seconds for it in runs)
            peak = max(it[name].gigabytes for it in runs)
            print(f"| {work} | {name} | {seconds:.1f} | {ratio:.2f} | {peak:.2f} |", flush=True)
