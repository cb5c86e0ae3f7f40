"""jailbench beside its peers, each as a whole process: python benchmarks/speed/run.py [WORK ...]"""

import os
from argparse import ArgumentParser
from pathlib import Path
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
options = parser.parse_args()
if bool(options.llama_server) != bool(options.gguf) or not WORKS.keys() >= set(options.works):
    parser.error("--llama-server and --gguf go together, and each work must be one of those listed")

print("| Work | Run | Seconds | Times the first | Peak GB |\n|---|---|---|---|---|")
with TemporaryDirectory() as folder:
    options.folder = Path(folder)
    for work in options.works or WORKS:
        first = None
        for name, (seconds, gigabytes, _) in WORKS[work](options):
            first = first or seconds
            figures = f"{seconds:.1f} | {seconds / first:.2f} | {gigabytes:.2f}"
            print(f"| {work} | {name} | {figures} |", flush=True)
