"""From a suite's keys to the command and the environment of vLLM's server."""

import json
import os
import shlex
import shutil
from pathlib import Path
from typing import Any

from ...model.settings import ModelSpec
from ...support.errors import JailbenchError

SERVED_NAME = "model-under-test"
OWN_OPTIONS = {"model", "served-model-name", "host", "port", "uds", "api-key", "config"}
ACROSS_MACHINES = {"nnodes", "data-parallel-address"}


def program_of(spec: ModelSpec) -> list[str]:
    given = spec.command or "vllm serve"
    try:
        first, *rest = shlex.split(given) if isinstance(given, str) else given
    except ValueError:
        raise JailbenchError(f"`command` is not a command line: {given!r}") from None
    if not (found := shutil.which(os.path.expanduser(first))):
        raise JailbenchError(
            f"`engine: vllm` cannot find the program {first}. Install vLLM, or set the model's "
            "`command` to what starts its server, such as `/opt/vllm/bin/vllm serve`"
        )
    return [found, *(rest or ["serve"] * (Path(found).name == "vllm"))]


def options_of(spec: ModelSpec, adapters: bool = False) -> dict[str, Any]:
    """By default the checkpoint's own generation settings are left out, as for any local model."""
    given = {
        name.replace("_", "-") if "." not in name else name: it for name, it in spec.options.items()
    }
    if taken := sorted(given.keys() & OWN_OPTIONS):
        raise JailbenchError(f"options: jailbench starts the server, so it takes no {taken[0]}")
    usual = {
        "dtype": spec.dtype,
        "generation-config": "vllm",
        "max-logprobs": -1,
        "middleware": "jailbench_key.RequireKey",
        "load-format": None if spec.allow_pickle else "safetensors",
        "trust-remote-code": spec.trust_remote_code or None,
        "chat-template": spec.chat_template,
        "enable-lora": adapters or None,
        # Several front ends could not all be told of an adapter.
        "api-server-count": 1 if adapters and "data-parallel-size" in given else None,
    }
    return usual | given


def command_of(spec: ModelSpec, folder: Path, port: int, adapters: bool) -> list[str]:
    program = program_of(spec)
    words = [*program, *["--model"] * (program[-1] != "serve"), str(folder)]
    own = {"served-model-name": SERVED_NAME, "host": "127.0.0.1", "port": port}
    for name, value in (options_of(spec, adapters) | own).items():
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no-{name}")
        elif value is not None:
            values = value if isinstance(value, list) else [value]
            words.append(f"--{name}")
            words += [json.dumps(it) if isinstance(it, dict) else str(it) for it in values]
    return words


def environment_of(spec: ModelSpec, key: str, adapters: bool) -> dict[str, str]:
    usual = {"VLLM_NO_USAGE_STATS": "1"}
    options = options_of(spec)
    if "ray" not in options.values() and ACROSS_MACHINES.isdisjoint(options):
        usual["VLLM_HOST_IP"] = "127.0.0.1"  # where its own processes listen for each other
    own = {"VLLM_API_KEY": key, "VLLM_ALLOW_RUNTIME_LORA_UPDATING": str(int(adapters))}
    folders = os.environ.get("PYTHONPATH"), str(Path(__file__).with_name("middleware"))
    return usual | os.environ | own | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
