"""The SQLite file that workers share. When it fails, the run goes on without it."""

import json
import sqlite3
import time
import warnings
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock
from xxhash import xxh3_64_digest

from ..support.files import cache_dir

FILE = "answers.v1.sqlite"
DAY_SECONDS = 86_400
WAIT_SECONDS = 60
TABLE = """CREATE TABLE IF NOT EXISTS entries (
    key TEXT PRIMARY KEY, owner TEXT, run TEXT, used INTEGER, checksum BLOB, value BLOB)"""


class Slot(NamedTuple):
    key: str
    owner: str
    """The model, for listing and pruning."""
    run: str | None = None
    """Set for an entry that serves only to resume this run."""


class Database:
    def __init__(self) -> None:
        self._connection: sqlite3.Connection | None = None
        self._failed = False

    def get(self, slot: Slot) -> Any:
        """The stored value, or None."""
        for used, checksum, value in self._run(
            "SELECT used, checksum, CAST(value AS BLOB) FROM entries WHERE key = ?", slot.key
        ):
            if checksum != _checksum(slot, value or b""):
                self._give_up("an entry is damaged")
                return None
            if used != today():
                self._run("UPDATE entries SET used = ? WHERE key = ?", today(), slot.key)
            return json.loads(value)
        return None

    def put(self, slot: Slot, value: Any) -> None:
        """Each entry is committed at once, so a killed run loses only what was in flight."""
        data = json.dumps(value, separators=(",", ":")).encode()
        row = *slot, today(), _checksum(slot, data), data
        self._run("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?)", *row)

    def forget_run(self, run: str) -> None:
        if path().exists():
            self._run("DELETE FROM entries WHERE run = ?", run)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _run(self, statement: str, *values: Any) -> Sequence[Any]:
        if self._failed:
            return ()
        try:
            self._connection = self._connection or connect()
            return self._connection.execute(statement, values).fetchall()
        except (sqlite3.Error, OSError) as error:
            self._give_up(str(error))
            return ()

    def _give_up(self, cause: str) -> None:
        self._failed = True
        warnings.warn(
            f"jailbench cannot use its cache, {path()}: {cause}. This run goes on without it. "
            "If the disk is full, make room; if the file is damaged, run `jailbench cache clear`.",
            RuntimeWarning,
            stacklevel=1,
        )


def path() -> Path:
    return cache_dir() / FILE


def today() -> int:
    return int(time.time() // DAY_SECONDS)


def connect() -> sqlite3.Connection:
    path().parent.mkdir(parents=True, exist_ok=True)
    # SQLite does not wait for a lock while it changes a new file's journal mode.
    with FileLock(path().with_suffix(".lock"), timeout=WAIT_SECONDS):
        if not path().exists():
            path().touch(mode=0o600)  # it holds harmful answers
        connection = sqlite3.connect(
            path(), timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            connection.executescript(
                f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {TABLE};"
                "CREATE INDEX IF NOT EXISTS by_run ON entries (run) WHERE run IS NOT NULL"
            )
        except sqlite3.Error:
            connection.close()
            raise
    return connection


def usage() -> list[tuple[str, int, int, int]]:
    """For each model: its entries, their bytes, and the days since one was used."""
    with closing(connect()) as connection:
        return connection.execute(
            "SELECT owner, count(*), sum(length(value)), ? - max(used) FROM entries GROUP BY owner",
            [today()],
        ).fetchall()


def prune(days: int, owner: str | None) -> int:
    with closing(connect()) as connection:
        removed = connection.execute(
            "DELETE FROM entries WHERE used <= ? AND owner = coalesce(?, owner)",
            [today() - days, owner],
        ).rowcount
        connection.execute("VACUUM")
    return removed


def clear() -> None:
    """Remove the file without opening it, since it may be damaged."""
    for ending in ("", "-wal", "-shm"):
        path().with_name(FILE + ending).unlink(missing_ok=True)


def _checksum(slot: Slot, data: bytes) -> bytes:
    return xxh3_64_digest(slot.key.encode() + data)
