"""One vLLM server on loopback: its start, the wait for it, and its end."""

import re
import secrets
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from ...model.settings import ModelSpec
from ...support.errors import JailbenchError
from ...support.files import cache_dir
from .command import command_of, environment_of

LONGEST_START_SECONDS = 3600
POLL_SECONDS = 0.1
CAUSE = re.compile(r"(?:\w+(?:Error|Exception)|error): .*(?:\n +\S.*)?")


class Server:
    """Only this process knows its key, so no other user of the machine can ask it for answers."""

    def __init__(self, spec: ModelSpec, folder: Path, adapters: bool) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.key = secrets.token_hex(16)
        self.log = cache_dir() / "vllm" / f"{secrets.token_hex(4)}.log"
        self.log.parent.mkdir(parents=True, exist_ok=True)
        keeper = [sys.executable, "-I", str(Path(__file__).with_name("keeper.py"))]
        command = [*keeper, *command_of(spec, folder, self.port, adapters)]
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=environment_of(spec, self.key, adapters),
                start_new_session=True,
            )
        try:
            self._wait()
        except BaseException:
            self.stop(keep_log=True)
            raise

    @property
    def has_died(self) -> bool:
        return self._process.poll() is not None

    def stop(self, keep_log: bool = False) -> None:
        keep_log |= self.has_died
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()
        if not keep_log:
            self.log.unlink(missing_ok=True)

    def _wait(self) -> None:
        deadline = time.monotonic() + LONGEST_START_SECONDS
        while not self._answers():
            if self.has_died:  # it has seen no prompt yet, so its words can be shown
                causes = CAUSE.findall(self.log.read_text("utf-8", "replace"))
                # The process that started the engine says only that the engine failed.
                cause = next((it for it in reversed(causes) if "See root cause" not in it), "")
                raise JailbenchError(f"vLLM did not start; its log is {self.log}\n{cause[:500]}")
            if time.monotonic() > deadline:
                raise JailbenchError(f"vLLM did not start within an hour; its log is {self.log}")
            time.sleep(POLL_SECONDS)

    def _answers(self) -> bool:
        with (
            suppress(OSError, HTTPException),
            closing(HTTPConnection("127.0.0.1", self.port, timeout=5)) as connection,
        ):
            connection.request("GET", "/v1/models", headers={"Authorization": f"Bearer {self.key}"})
            return connection.getresponse().status == 200
        return False
