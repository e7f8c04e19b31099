"""The append-only JSONL file of evaluation records, from which an interrupted run resumes."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ccd_integrations.errors import InputError
from ccd_integrations.lifecycle.process import create_lock
from ccd_integrations.text.files import guard_write

FORMAT_VERSION = 1
_RECORD_PREFIX = b'{"format_version": '

type Record = dict[str, Any]


class RecordStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = create_lock()
        self._records: dict[str, Record] = {}
        with guard_write(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a+b") as file:
                file.seek(0)
                line = b"\n"
                for line_number, line in enumerate(file, 1):
                    self._load_line(line_number, line)
                if not line.endswith(b"\n"):
                    file.write(b"\n")

    def get_or_compute(self, key: str, compute: Callable[[], Record]) -> Record:
        """Return the record stored under `key`, or compute and append it."""
        if key not in self._records:
            record = {"format_version": FORMAT_VERSION, "key": key, **compute()}
            with self._lock, guard_write(self._path):
                with self._path.open("a", encoding="utf-8") as file:
                    file.write(json.dumps(record) + "\n")
                self._records[key] = record
        return self._records[key]

    def _load_line(self, line_number: int, line: bytes) -> None:
        try:
            record = json.loads(line)
        except ValueError:
            if _RECORD_PREFIX.startswith(line.strip()[: len(_RECORD_PREFIX)]):
                return  # truncated by an interruption, so it is measured again
            record = None
        if not isinstance(record, dict) or "key" not in record or "format_version" not in record:
            raise InputError(f"{self._path}, line {line_number}: this is not an evaluation record.")
        if record["format_version"] != FORMAT_VERSION:
            raise InputError(
                f"{self._path} has format version {record['format_version']}; upgrade to read it."
            )
        self._records[record["key"]] = record
