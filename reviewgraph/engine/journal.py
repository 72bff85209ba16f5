"""The SQLite journal: runs, steps, checkpoints, approvals, and the cache that runs share."""

import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import JsonValue, ValidationError

from reviewgraph.engine.records import ApprovalRequest, Decision, Run, Step, TranscriptMessage
from reviewgraph.errors import ReviewgraphError, UsageError
from reviewgraph.records import Record, Usage

# Append only: the schema version is the number of these that have been applied.
MIGRATIONS = (
    """
    CREATE TABLE runs (id TEXT PRIMARY KEY, created REAL NOT NULL, record TEXT NOT NULL);
    CREATE TABLE steps (run TEXT REFERENCES runs ON DELETE CASCADE, key TEXT,
        record TEXT NOT NULL, result TEXT, PRIMARY KEY (run, key));
    CREATE TABLE turns (run TEXT REFERENCES runs ON DELETE CASCADE, key TEXT, name TEXT,
        state TEXT NOT NULL, messages TEXT NOT NULL, PRIMARY KEY (run, key, name));
    CREATE TABLE questions (run TEXT REFERENCES runs ON DELETE CASCADE, name TEXT,
        text TEXT NOT NULL, decision TEXT, PRIMARY KEY (run, name));
    CREATE TABLE cache (key TEXT PRIMARY KEY, value TEXT NOT NULL, stored REAL NOT NULL)
    """,
)
JOURNAL_FILE = "journal.sqlite"
LOCK_FILE = "journal.lock"
# A generic SQLITE_ERROR from these fixed statements means that a table or a column is missing.
CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class Journal:
    """A connection to the journal. It is not thread-safe, but processes may share the file."""

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir
        self._path = state_dir / JOURNAL_FILE
        with self.translate_errors():
            state_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
            # Unlike other statements, the switch to WAL ignores the busy timeout.
            with FileLock(state_dir / LOCK_FILE):
                self._connection = sqlite3.connect(self._path, timeout=30, isolation_level=None)
                for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON"):
                    self._connection.execute(f"PRAGMA {pragma}")
                self._migrate_schema()

    def close(self) -> None:
        self._connection.close()

    def save_run(self, run: Run) -> None:
        self._execute_sql(
            "INSERT INTO runs VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET record = excluded.record",
            run.id, run.created, run.model_dump_json(),
        )  # fmt: skip

    def add_run(self, run: Run) -> None:
        """Insert `run`, unless a run with its id is already stored."""
        self._execute_sql(
            "INSERT OR IGNORE INTO runs VALUES (?, ?, ?)",
            run.id,
            run.created,
            run.model_dump_json(),
        )

    def list_runs(self) -> list[Run]:
        """Return all runs, newest first."""
        rows = self._execute_sql("SELECT record FROM runs ORDER BY created DESC")
        return [self._parse_record(Run, record) for (record,) in rows]

    def find_run(self, prefix: str | None = None) -> Run:
        """Return the only run whose id starts with `prefix`, or by default the latest run."""
        rows = self._execute_sql(
            "SELECT record FROM runs WHERE instr(id, ?) = 1 ORDER BY created DESC LIMIT 2",
            prefix or "",
        )
        if not rows and not prefix:
            raise UsageError(
                "This repository has no runs yet. Start one with `reviewgraph review`."
            )
        if not rows or (prefix and len(rows) > 1):
            quantifier = "More than one" if rows else "No"
            raise UsageError(
                f"{quantifier} run starts with {prefix!r}. `reviewgraph runs` lists them."
            )
        return self._parse_record(Run, rows[0][0])

    def delete_run(self, run_id: str) -> None:
        self._execute_sql("DELETE FROM runs WHERE id = ?", run_id)

    def save_step(self, run_id: str, step: Step, result: str | None = None) -> None:
        self._execute_sql(
            "INSERT INTO steps VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET record = excluded.record, result = excluded.result",
            run_id, step.key, step.model_dump_json(), result,
        )  # fmt: skip

    def load_step(self, run_id: str, key: str) -> tuple[Step | None, str | None]:
        """Return the step (None if it never started) and its JSON result (None if not done)."""
        rows = self._execute_sql(
            "SELECT record, result FROM steps WHERE run = ? AND key = ?", run_id, key
        )
        return (self._parse_record(Step, rows[0][0]), rows[0][1]) if rows else (None, None)

    def list_steps(self, run_id: str) -> list[Step]:
        """Return the run's steps in the order in which they first started."""
        rows = self._execute_sql("SELECT record FROM steps WHERE run = ? ORDER BY rowid", run_id)
        return [self._parse_record(Step, record) for (record,) in rows]

    def sum_usage(self, run_id: str) -> Usage:
        """Return the total model usage of the run's steps."""
        return sum((step.usage for step in self.list_steps(run_id)), Usage())

    def save_checkpoint(
        self,
        run_id: str,
        key: str,
        name: str,
        state: JsonValue,
        messages: Sequence[TranscriptMessage],
    ) -> None:
        """Store the checkpoint `name` of the step `key`, with its transcript `messages`."""
        self._execute_sql(
            "INSERT INTO turns VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET state = excluded.state, messages = excluded.messages",
            run_id, key, name, json.dumps(state),
            json.dumps([message.model_dump() for message in messages]),
        )  # fmt: skip

    def load_checkpoint(self, run_id: str, key: str, name: str) -> JsonValue:
        """Return the state of the checkpoint `name` of the step `key`, or None."""
        rows = self._execute_sql(
            "SELECT state FROM turns WHERE run = ? AND key = ? AND name = ?", run_id, key, name
        )
        with self.translate_errors():
            return json.loads(rows[0][0]) if rows else None

    def load_transcript(self, run_id: str, key: str) -> list[TranscriptMessage]:
        """Return the messages of all checkpoints of the step `key`, in order."""
        rows = self._execute_sql(
            "SELECT messages FROM turns WHERE run = ? AND key = ? ORDER BY rowid", run_id, key
        )
        with self.translate_errors():
            return [
                TranscriptMessage(**message)
                for (messages,) in rows
                for message in json.loads(messages)
            ]

    def add_approval_request(self, run_id: str, request: ApprovalRequest) -> Decision | None:
        """Store `request` if it is new, and return its decision if it has one."""
        self._execute_sql(
            "INSERT OR IGNORE INTO questions VALUES (?, ?, ?, NULL)",
            run_id,
            request.name,
            request.text,
        )
        decisions = {
            stored.name: decision for stored, decision in self.list_approval_requests(run_id)
        }
        return decisions.get(request.name)

    def list_approval_requests(self, run_id: str) -> list[tuple[ApprovalRequest, Decision | None]]:
        """Return the run's requests for approval, oldest first, with their decisions."""
        rows = self._execute_sql(
            "SELECT name, text, decision FROM questions WHERE run = ? ORDER BY rowid", run_id
        )
        return [
            (
                ApprovalRequest(name=name, text=text),
                self._parse_record(Decision, decision) if decision else None,
            )
            for name, text, decision in rows
        ]

    def save_decision(self, run_id: str, name: str, decision: Decision) -> None:
        self._execute_sql(
            "UPDATE questions SET decision = ? WHERE run = ? AND name = ?",
            decision.model_dump_json(), run_id, name,
        )  # fmt: skip

    def write_cache(self, key: str, value: JsonValue) -> None:
        """Store `value` in the cache that all runs share."""
        self._execute_sql(
            "REPLACE INTO cache VALUES (?, ?, ?)", key, json.dumps(value), time.time()
        )

    def read_cache(self, key: str) -> JsonValue:
        """Return the cached value for `key`, or None."""
        rows = self._execute_sql("SELECT value FROM cache WHERE key = ?", key)
        with self.translate_errors():
            return json.loads(rows[0][0]) if rows else None

    def prune_cache(self, before: float) -> None:
        """Delete the cache entries stored before the timestamp `before`, and shrink the file."""
        self._execute_sql("DELETE FROM cache WHERE stored < ?", before)
        self._execute_sql("VACUUM")

    def check_integrity(self) -> None:
        """Raise CorruptJournalError if any page or record is damaged."""
        if self._execute_sql("PRAGMA quick_check(1)") != [("ok",)]:
            raise CorruptJournalError(self._path, "its integrity check fails")
        for run in self.list_runs():
            self.list_steps(run.id)
            self.list_approval_requests(run.id)

    def _parse_record[R: Record](self, record_type: type[R], text: str) -> R:
        with self.translate_errors():
            return record_type.model_validate_json(text)

    def _migrate_schema(self) -> None:
        (version,) = self._connection.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise UsageError(
                f"{self._path} was written by a newer reviewgraph. Upgrade to open it."
            )
        for new_version, script in enumerate(MIGRATIONS[version:], version + 1):
            self._connection.executescript(
                f"BEGIN; {script}; PRAGMA user_version = {new_version}; COMMIT"
            )

    def _execute_sql(self, statement: str, *values: object) -> list[Any]:
        with self.translate_errors():
            return self._connection.execute(statement, values).fetchall()

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise JournalError for a failure to access the file or to parse one of its records."""
        try:
            yield
        except (ValidationError, json.JSONDecodeError) as error:
            raise CorruptJournalError(self._path, "a stored record is not valid") from error
        except (sqlite3.DatabaseError, OSError) as error:
            # The low byte of an extended result code is the primary code.
            is_corrupt = getattr(error, "sqlite_errorcode", 0) & 0xFF in CORRUPTION_CODES
            # The sqlite3 module reports invalid UTF-8 in a column with no error code.
            if is_corrupt or "Could not decode" in str(error):
                raise CorruptJournalError(self._path, str(error)[:80]) from error
            raise JournalError(f"Cannot use {self._path}: {error}.") from error


class JournalError(ReviewgraphError):
    """The journal is unusable. The run stops, since further results could not be stored."""


class CorruptJournalError(JournalError):
    """The journal file, or a record in it, is damaged."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"{path} is corrupt: {cause}. Restore it from a backup, or run "
            "`reviewgraph clean --all` to rename it and start an empty journal."
        )


def archive_journal(state_dir: Path) -> Path:
    """Rename the journal and its write-ahead log, and return the journal's new path."""
    archive = state_dir / f"journal-corrupt-{time.time_ns()}.sqlite"
    with FileLock(state_dir / LOCK_FILE):
        for suffix in ("-wal", "-shm", ""):
            with suppress(FileNotFoundError):
                (state_dir / f"{JOURNAL_FILE}{suffix}").rename(f"{archive}{suffix}")
    return archive
