"""The file that stores an intervention: one shift of the attention heads' outputs for each layer."""

import os
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ccd_integrations.errors import InputError, format_error
from ccd_integrations.lifecycle import limits

FORMAT, FORMAT_VERSION = "ccd-intervention", "1"


def save_shift(path: Path, shift: Tensor, config: Any, model_name: str) -> None:
    shape = _describe_shape(config)
    metadata = {"format": FORMAT, "format_version": FORMAT_VERSION, "model": model_name, "shape": shape}
    try:
        with TemporaryDirectory(dir=path.parent) as directory:  # a failed write keeps the existing file
            save_file({"shift": shift.contiguous()}, Path(directory, "new"), metadata)
            Path(directory, "new").replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def load_shift(path: str, strength: float, config: Any) -> Tensor:
    """Return the same tensor while the file is unchanged, so that its requests share cached prefixes."""
    try:
        stat = os.stat(path)
    except OSError as error:
        raise InputError(f"Cannot read the intervention {path}: {error.strerror}.") from None
    if stat.st_size > limits.MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {limits.MAX_FILE_BYTES >> 20} MiB.")
    shift, shape = _read_shift(os.path.abspath(path), strength, (stat.st_ino, stat.st_mtime_ns))
    if shape != _describe_shape(config) or len(shift) != config.num_hidden_layers:
        raise InputError(f"{path} was fitted on another model ({shape}; this is {_describe_shape(config)}).")
    return shift


@lru_cache(maxsize=16)
def _read_shift(path: str, strength: float, stamp: object) -> tuple[Tensor, str]:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise InputError(f"{path} is not an intervention. Write one with fit_intervention.")
            if (version := metadata.get("format_version")) != FORMAT_VERSION:
                raise InputError(f"{path} has format version {version}; upgrade to read it.")
            return strength * file.get_tensor("shift"), metadata.get("shape", "")
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is not an intervention: {format_error(error)}") from None


def _describe_shape(config: Any) -> str:
    return f"{config.model_type}, {config.num_hidden_layers} layers of width {config.hidden_size}"
