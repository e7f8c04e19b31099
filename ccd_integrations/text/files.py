"""Reads and writes a user's files, with errors that name the path."""

import io
import os
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import ZipFile, is_zipfile

from charset_normalizer import from_bytes

from ccd_integrations.errors import InputError, format_error
from ccd_integrations.lifecycle import limits

# With more candidates, a mostly ASCII file in Windows-1252 is detected as another code page.
_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


@contextmanager
def guard_write(path: str | os.PathLike[str]) -> Generator[None]:
    """Report an `OSError`, such as a full disk, as an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def guard_parse(path: Path, format_name: str) -> Generator[None]:
    """Report any error of a parsing library as an `InputError` that names `path`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot read {path} as {format_name}: {format_error(error)}") from None


def read_bytes(path: Path) -> bytes:
    try:
        _check_size(path, path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def read_archive(path: Path) -> io.BytesIO:
    """Read a file that may be a ZIP archive, such as .docx. The size limit applies after decompression."""
    file = io.BytesIO(read_bytes(path))
    if is_zipfile(file):
        _check_size(path, sum(member.file_size for member in ZipFile(file).infolist()))
    file.seek(0)
    return file


def read_text(path: Path) -> str:
    """Return the decoded text, with "\\n" as its only line ending."""
    text = _decode_text(read_bytes(path))
    if text is None or "\0" in text:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode_text(data: bytes) -> str | None:
    """Valid UTF-8 bypasses detection, which can rank Windows-1252 or UTF-16 above it."""
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:  # ASCII text in UTF-16 is valid UTF-8 too
            return data.decode("utf-8-sig")
    match = from_bytes(data, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    return None if match is None else str(match)


def _check_size(path: Path, byte_count: int) -> None:
    if byte_count > limits.MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {limits.MAX_FILE_BYTES >> 20} MiB.")
