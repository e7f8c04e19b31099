"""A full-text index of chunks in SQLite, which is updated file by file."""

import json
import logging
import os
import sqlite3
import unicodedata
from collections.abc import Generator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from platformdirs import user_cache_path
from rich.progress import Progress

from ccd_integrations.errors import InputError
from ccd_integrations.evidence.lexical import extract_search_keys
from ccd_integrations.evidence.retrieval import retrieve_passages
from ccd_integrations.lifecycle.cancellation import CancellationToken
from ccd_integrations.model_loader.identity import compute_digest
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.retrieval.chunks import MAX_CHUNK_LENGTH, Chunk, build_chunks
from ccd_integrations.retrieval.discovery import find_files
from ccd_integrations.retrieval.readers import read_blocks
from ccd_integrations.text.files import guard_write
from ccd_integrations.text.progress import create_progress

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 2  # increment when the readers, the chunks or the search keys change
_MIN_STORED_BYTES = 100_000  # smaller inputs are indexed in memory
_CANDIDATES_PER_CHUNK = 9
_MAX_QUERY_KEYS = 256
_LOCK_TIMEOUT = 600  # seconds to wait for another process that updates the same index
_SCHEMA = """
PRAGMA synchronous = NORMAL;
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS files (file TEXT PRIMARY KEY, stamp TEXT);
CREATE TABLE IF NOT EXISTS chunks (id INTEGER PRIMARY KEY, file TEXT, text TEXT, location TEXT);
CREATE INDEX IF NOT EXISTS chunks_by_file ON chunks (file);
CREATE VIRTUAL TABLE IF NOT EXISTS search USING fts5(keys);
"""


class DocumentIndex:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.executescript(_SCHEMA)

    def list_chunks(self) -> list[Chunk]:
        return self._select_chunks("ORDER BY file, id")

    def retrieve_chunks(self, query: str, count: int, options: LoadOptions) -> list[Chunk]:
        """Return `count` chunks: a BM25 shortlist, reranked. Short documents are returned whole."""
        (length,) = self._connection.execute("SELECT total(length(text)) FROM chunks").fetchone()
        if length <= count * MAX_CHUNK_LENGTH:
            return self._select_chunks("ORDER BY id")
        keys = _extract_keys(query)[:_MAX_QUERY_KEYS] or [""]
        expression = " OR ".join('"{}"'.format(key.replace('"', '""')) for key in keys)
        limit = count * _CANDIDATES_PER_CHUNK
        matches = self._select_chunks(
            "JOIN search ON search.rowid = id WHERE search MATCH ? ORDER BY rank LIMIT ?", expression, limit
        )
        # In a small collection, the reranker also finds a paraphrase that shares no term with the query.
        others = [chunk for chunk in self._select_chunks("LIMIT ?", limit) if chunk not in matches]
        candidates = [*matches, *others][:limit]
        texts = [f"{Path(chunk.file).stem}\n{chunk.text}" for chunk in candidates]
        indices = retrieve_passages(query, texts, count, options, CancellationToken())
        return [candidates[index] for index in indices]

    def update_files(self, stamps: dict[Path, str], required: Sequence[Path], progress: Progress) -> None:
        """Read the files whose stamp changed. One that is unreadable and not `required` is skipped."""
        stored = dict(self._connection.execute("SELECT file, stamp FROM files"))
        with self._connection:
            for name in stored.keys() - map(_format_path, stamps):
                self._delete_file(name)
        changed = [file for file, stamp in stamps.items() if stored.get(_format_path(file)) != stamp]
        for file in progress.track(changed, description="Indexing") if changed else ():
            with self._connection:  # one transaction, so that an interrupted run resumes
                self._delete_file(_format_path(file))
                try:
                    self._insert_file(file, stamps[file], progress)
                except InputError as error:
                    if file in required:
                        raise
                    self._delete_file(_format_path(file))  # the chunks before the error
                    logger.warning("Skipped: %s", error)
        if not self._select_chunks("LIMIT 1"):
            raise InputError(f"No file in {', '.join(map(str, required))} could be read.")

    def _insert_file(self, file: Path, stamp: str, progress: Progress) -> None:
        name, execute = _format_path(file), self._connection.execute
        task = progress.add_task("Chunks of this file", total=None)
        try:
            for chunk in build_chunks(name, read_blocks(file)):
                values = name, chunk.text, json.dumps(chunk.location)
                chunk_id = execute("INSERT INTO chunks VALUES (NULL, ?, ?, ?)", values).lastrowid
                keys = _extract_keys(f"{Path(name).stem.replace('_', ' ')} {chunk.text}")
                execute("INSERT INTO search (rowid, keys) VALUES (?, ?)", (chunk_id, " ".join(keys)))
                progress.advance(task)
        finally:
            progress.remove_task(task)
        execute("INSERT INTO files VALUES (?, ?)", (name, stamp))

    def _delete_file(self, name: str) -> None:
        for statement in (
            "DELETE FROM search WHERE rowid IN (SELECT id FROM chunks WHERE file = ?)",
            "DELETE FROM chunks WHERE file = ?",
            "DELETE FROM files WHERE file = ?",
        ):
            self._connection.execute(statement, (name,))

    def _select_chunks(self, clauses: str, *parameters: object) -> list[Chunk]:
        rows = self._connection.execute(f"SELECT file, text, location FROM chunks {clauses}", parameters)
        return [Chunk(file, text, json.loads(location)) for file, text, location in rows]


@contextmanager
def open_index(paths: Sequence[Path]) -> Generator[DocumentIndex]:
    """Index the files and directories in `paths`, reusing the stored index for unchanged files."""
    stamps, byte_count = {}, 0
    for file in find_files(paths):
        try:
            status = file.stat()
        except OSError as error:
            raise InputError(f"Cannot read {file}: {error.strerror}.") from None
        stamps[file] = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        byte_count += status.st_size
    is_stored = byte_count >= _MIN_STORED_BYTES
    database = _create_index_path(paths) if is_stored else ":memory:"
    try:
        with closing(sqlite3.connect(database, timeout=_LOCK_TIMEOUT)) as connection:
            index = DocumentIndex(connection)
            with create_progress(is_stored) as progress:
                index.update_files(stamps, paths, progress)
            yield index
    except sqlite3.Error as error:
        raise InputError(f"Cannot use the index {database}: {error}. It is safe to delete.") from None


def _create_index_path(paths: Sequence[Path]) -> Path:
    directory = Path(os.environ.get("CCD_INDEX_DIRECTORY") or user_cache_path("ccd") / "indexes")
    with guard_write(directory):
        directory.mkdir(0o700, parents=True, exist_ok=True)  # an index contains the documents' text
    key = [_FORMAT_VERSION, [(path, path.resolve()) for path in paths]]  # citations use the paths as given
    return directory / f"{compute_digest(key)}.sqlite"


def _extract_keys(text: str) -> list[str]:
    """NFKC unifies decomposed accents, full-width digits and a PDF's ligatures."""
    return sorted(extract_search_keys(unicodedata.normalize("NFKC", text)))


def _format_path(path: Path) -> str:
    """Escape the bytes of a file name that are not valid Unicode, which SQLite rejects."""
    return os.fsencode(path).decode(errors="backslashreplace")
