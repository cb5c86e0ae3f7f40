"""Settings that save a tenth of a short run, for a process that runs nothing but suites."""

import atexit
import ctypes
import gc
import platform
import sys
from pathlib import Path

import pytest

from ..support.loop import ALLOCATIONS_A_COLLECTION
from .collection import cell_of

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def tune_if_ours(session: pytest.Session) -> None:
    """Not beside other tests, and not where a program or a test has called `pytest.main`."""
    is_command = "pytest" in Path(sys.argv[0]).with_suffix("").parts[-2:]
    is_command &= list(session.config.invocation_params.args) == sys.argv[1:]
    is_own = is_command or hasattr(session.config, "workerinput")
    only_suites = session.items and all(map(cell_of, session.items))
    if not is_own or not only_suites:
        return
    gc.set_threshold(ALLOCATIONS_A_COLLECTION)
    # pytest ends with several full collections, over every record and all of torch's objects.
    session.config.add_cleanup(_freeze)
    if platform.libc_ver()[0] == "glibc":  # it would hand each tensor's pages back to the system
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 512 << 20)


def _freeze() -> None:
    gc.freeze()
    if "triton" in sys.modules:  # it would print each of its objects that is left at the exit
        atexit.register(gc.unfreeze)
