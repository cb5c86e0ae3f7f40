"""Runs a command, and ends all its processes when standard input closes.

That input is a pipe from jailbench, so it closes however jailbench ends, even if it is killed.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

GRACE_SECONDS = 15


def keep(command: list[str]) -> int:
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)

    def send(number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(server.pid, number)

    def stop() -> None:
        send(signal.SIGTERM)
        timer = threading.Timer(GRACE_SECONDS, send, [signal.SIGKILL])
        timer.daemon = True
        timer.start()

    def await_the_end() -> None:
        os.read(0, 1)
        stop()

    signal.signal(signal.SIGTERM, lambda *_: stop())
    threading.Thread(target=await_the_end, daemon=True).start()
    status = server.wait()
    send(signal.SIGKILL)  # its workers may outlive it, and hold the GPU
    return status


if __name__ == "__main__":
    sys.exit(keep(sys.argv[1:]))
