"""SQLite shared by several processes full of greenlets: no wait, for a lock or the disk, may freeze them."""

import fcntl
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import gevent
from gevent.lock import Semaphore

LOCK_WAIT_SECONDS = 15

_WAL_BYTES = 32 * 1024 * 1024

# Without a line, a greenlet that writes again and again would starve the others of its process.
_writers_in_line: defaultdict[str, Semaphore] = defaultdict(Semaphore)


class Connection(sqlite3.Connection):
    _is_first_in_line = False

    def __init__(self, database: str, **options: Any) -> None:
        options.update(isolation_level=None, check_same_thread=False)
        super().__init__(database, **options)
        self._file, self._wal = database, Path(f"{database}-wal")
        self._execute_when_free("PRAGMA journal_mode = WAL")
        self.executescript(
            "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY;"
            f"PRAGMA cache_size = -16000; PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {_WAL_BYTES};"
        )

    def begin_write(self) -> None:
        self._is_first_in_line = _writers_in_line[self._file].acquire(timeout=LOCK_WAIT_SECONDS)
        if not self._is_first_in_line:
            raise sqlite3.OperationalError("database is locked")
        self._execute_when_free("BEGIN IMMEDIATE")

    def commit(self) -> None:
        if self.in_transaction:
            _on_a_thread(super().commit)
            if self._wal.stat().st_size > _WAL_BYTES:
                gevent.spawn(_checkpoint, self._file)
        self._leave_line()

    def rollback(self) -> None:
        self._leave_line()
        super().rollback()

    def close(self) -> None:
        self._leave_line()
        super().close()

    def _leave_line(self) -> None:
        if self._is_first_in_line:
            self._is_first_in_line = False
            _writers_in_line[self._file].release()

    def _execute_when_free(self, statement: str) -> None:
        """SQLite's own wait for the write lock blocks the process, and backs off to 100 ms."""
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        self.execute("PRAGMA busy_timeout = 0")
        try:
            while True:
                try:
                    self.execute(statement)
                    return
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                gevent.sleep(0.001)
        finally:
            self.execute("PRAGMA busy_timeout = 5000")


def _on_a_thread(action: Callable[[], object]) -> None:
    def caught() -> sqlite3.Error | None:
        # gevent would print an error that leaves the thread.
        try:
            action()
        except sqlite3.Error as error:
            return error
        return None

    if error := gevent.get_hub().threadpool.apply(caught):
        raise error


def _checkpoint(file: str) -> None:
    """Copy the write-ahead log into the database, so that the next writer starts it afresh.

    SQLite's automatic checkpoint never catches up while writers take turns without a gap, and the log
    grows without bound. Here the bulk is copied beside them, and only the last bit while they wait.
    """
    with suppress(OSError, sqlite3.Error), Path(f"{file}-checkpoint").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with closing(Connection(file)) as copier, closing(Connection(file)) as gate:
            for is_last_pass in (False, False, True):
                if is_last_pass:
                    gate.begin_write()
                _on_a_thread(lambda: copier.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall())
        # A long reader, such as a backup, keeps the log in use. There is no point in trying at every commit.
        gevent.sleep(0.5)
