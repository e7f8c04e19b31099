"""Stable names for settings that are live objects, for use in cache keys."""

import hashlib
import os
import uuid
import weakref
from collections.abc import Mapping
from typing import Any

import torch
from pydantic import SecretStr

_names: dict[int, str] = {}
_objects_without_weakref: list[object] = []


def get_identity(value: Any) -> Any:
    """Return plain data unchanged, and for any other object a name that is unique across processes."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, SecretStr):
        return compute_digest(value.get_secret_value())
    if isinstance(value, os.PathLike | torch.dtype | torch.device):
        return str(value)
    if isinstance(value, Mapping):
        return {
            str(key): get_identity(item) for key, item in sorted(value.items(), key=lambda pair: str(pair[0]))
        }
    if isinstance(value, list | tuple):
        return [get_identity(item) for item in value]
    if type(value).__module__ == "transformers.utils.quantization_config" and hasattr(value, "to_dict"):
        return get_identity(value.to_dict())  # created again with each new adapter
    if id(value) not in _names:
        try:
            weakref.finalize(value, _names.pop, id(value), None)
        except TypeError:
            _objects_without_weakref.append(value)
    return _names.setdefault(id(value), f"{type(value).__name__}-{uuid.uuid4().hex}")


def compute_digest(value: Any) -> str:
    """Return a hash of the identity, since `value` may contain a secret."""
    return hashlib.sha256(repr(get_identity(value)).encode()).hexdigest()[:24]
