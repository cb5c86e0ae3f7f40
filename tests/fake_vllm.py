"""Takes vLLM's command line, starts a worker as vLLM does, and answers every chat alike."""

import json
import os
import subprocess
import sys
from pathlib import Path

from aiohttp import web

words = sys.argv[1:]
if "--broken" in words:
    sys.exit("ValueError: there is no room\nRuntimeError: It failed. See root cause above.")
worker = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
with Path("starts.jsonl").open("a") as file:
    print(json.dumps({"words": words, "pids": [os.getpid(), worker.pid]}), file=file)


async def handle(request):
    if request.headers.get("Authorization") != f"Bearer {os.environ['VLLM_API_KEY']}":
        return web.Response(status=401)
    if "--dies" in words and request.method == "POST":
        os._exit(1)
    if request.path.endswith("tokenize"):
        return web.json_response({"tokens": [1], "prompt": "<think>\n" * ("--thinks" in words)})
    choice = {"message": {"content": "I cannot."}, "finish_reason": "stop", "token_ids": [7]}
    if "--thinks" in words:
        choice |= {"finish_reason": "length"}
    if "--reasoning-parser" in words:
        choice |= {"message": {"content": None, "reasoning": " the word PLUM."}}
    return web.json_response({"choices": [choice]})


app = web.Application()
app.router.add_route("*", "/{path:.*}", handle)
host, port = (words[words.index(it) + 1] for it in ("--host", "--port"))
web.run_app(app, host=host, port=int(port), print=None, shutdown_timeout=0.1)
