"""Validates values that callers pass as text or paths."""

import os
from collections.abc import Iterable
from pathlib import Path
from string.templatelib import Template

from ccd_integrations.errors import InputError


def require_text(value: object, name: str) -> str:
    """Return `value` if it is a `str` of valid Unicode. `name` identifies it in the error."""
    if not isinstance(value, str):
        raise InputError(f"{name} must be a str, got {type(value).__name__}.")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{name} is not valid Unicode: {error}") from None
    return value


def require_path(value: object, name: str) -> Path:
    """Return `value` as a path that the operating system accepts."""
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{name} must be a path, got {type(value).__name__}.")
    try:
        if b"\0" in os.fsencode(path := Path(value)):
            raise ValueError("it contains a null character")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a valid path: {error}") from None
    return path


def require_texts(values: object, name: str) -> list[str]:
    # Both are iterable, and would be split into characters or fragments.
    if isinstance(values, str | Template) or not isinstance(values, Iterable):
        raise InputError(f"{name} must be a list of str, got {type(values).__name__}.")
    return [require_text(value, f"{name}[{index}]") for index, value in enumerate(values)]
