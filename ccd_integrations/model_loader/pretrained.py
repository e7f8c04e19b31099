"""Loads tokenizers, configs and weights from the hub, a directory or a GGUF file."""

import copy
import os
import shlex
import threading
from collections.abc import Generator
from concurrent.futures import thread as executor_module
from contextlib import contextmanager, suppress
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    GenerationConfig,
    GgufConfig,
)
from transformers.utils import cached_file

from ccd_integrations.errors import CCDError, ModelLoadError, format_error
from ccd_integrations.lifecycle.native import trim_heap
from ccd_integrations.lifecycle.process import raise_if_unavailable
from ccd_integrations.model_loader.checkpoint import Checkpoint, select_file_options
from ccd_integrations.model_loader.options import LoadOptions, get_free_memory, has_native_bfloat16
from ccd_integrations.model_loader.peft_adapter import apply_adapter, resolve_adapter
from ccd_integrations.model_loader.registry import LOAD_LOCK, release_unused_models
from ccd_integrations.model_loader.tokenizer_files import read_tokenizer

_MEMORY_HEADROOM = 2  # free memory that a new model needs, as a multiple of its weights
# The `model_kwargs` that override the config's context window.
_WINDOW_OPTIONS = ("max_position_embeddings", "rope_parameters", "rope_scaling", "text_config")


@contextmanager
def guard_load(source: object, hint: str = "") -> Generator[None]:
    """Serialize a load, and report any library's failure as `ModelLoadError`."""
    raise_if_unavailable()
    with LOAD_LOCK:
        if not threading.main_thread().is_alive():
            # Shards are downloaded by executors, which reject work once the main thread has ended.
            executor_module._shutdown = False
        try:
            yield
        except CCDError:
            raise
        except Exception as error:
            name = source if isinstance(source, str) else type(source).__name__
            if not hint and name == source and "/" not in name:
                hint = " To keep an OpenAI or Ollama model, pass its chat model as model=."
            raise ModelLoadError(f"Cannot load the model {name!r}: {format_error(error)}{hint}") from error
        trim_heap()


def guard_encoder_load(name: str, options: LoadOptions) -> Any:
    values = {
        "revision": options.model_kwargs.get("revision"),
        "cache-dir": options.model_kwargs.get("cache_dir"),
    }
    flags = "".join(f" --{flag} {shlex.quote(str(value))}" for flag, value in values.items() if value)
    return guard_load(name, f" To fetch or repair it, run: hf download {name}{flags} --force-download")


def load_tokenizer(source: Any, options: LoadOptions) -> Any:
    if not isinstance(source, str):
        return source
    with guard_load(source):
        return read_tokenizer(Checkpoint.from_source(source, options))


def load_config(model: Any, options: LoadOptions) -> Any:
    """Return the text model's config, without loading the weights."""
    if not isinstance(model, str):
        return model.config.get_text_config()
    with guard_load(model):
        return _read_config(Checkpoint.from_source(model, options).resolve_base()).get_text_config()


def read_cached_config(model: Any, options: LoadOptions) -> Any:
    """Like `load_config`, but return `None` instead of using the network or waiting for a load."""
    if not isinstance(model, str):
        return model.config.get_text_config()
    with suppress(Exception):  # the first call reports the cause
        base = Checkpoint.from_source(model, options).resolve_base(download=False)
        if not base.gguf_file:  # parsing its metadata takes seconds
            offline = base.override_options(local_files_only=True, trust_remote_code=False)
            return _read_config(offline).get_text_config()
    return None


def _read_config(checkpoint: Checkpoint) -> Any:
    checkpoint.require_path()
    arguments = checkpoint.options.hub_options | _copy_window_options(checkpoint.options)
    return AutoConfig.from_pretrained(checkpoint.name, **arguments)


def _copy_window_options(options: LoadOptions) -> dict[str, Any]:
    """transformers adds defaults to these dictionaries in place, which would change the caller's settings."""
    return copy.deepcopy(
        {key: value for key, value in options.model_kwargs.items() if key in _WINDOW_OPTIONS}
    )


def load_generation_config(model: Any, options: LoadOptions) -> Any:
    if not isinstance(model, str):
        return getattr(model, "generation_config", None)
    with guard_load(model):
        base = Checkpoint.from_source(model, options).resolve_base()
        if base.gguf_file:  # its config has the EOS token
            return None
        with suppress(OSError):  # the file is optional
            return GenerationConfig.from_pretrained(base.name, **base.options.hub_options)
        # A multimodal config lists its EOS tokens outside the text config.
        return GenerationConfig(eos_token_id=getattr(_read_config(base), "eos_token_id", None))


def load_causal_lm(name: str, options: LoadOptions) -> Any:
    """Return the model on its device. Unused models are freed first if memory is short."""
    with guard_load(name):
        device = options.resolve_device()
        torch.empty(0, device=device)  # an invalid device fails before the download
        checkpoint = Checkpoint.from_source(name, options)
        adapter_directory = resolve_adapter(checkpoint)
        base = checkpoint.resolve_base()
        config = None if base.gguf_file else _read_config(base)  # GGUF metadata takes seconds to parse
        arguments = _build_arguments(base, config, device)
        if "device_map" in arguments:  # transformers places the layers by the memory that is free now
            release_unused_models()
        model = _load_weights(_select_model_class(config), base.name, arguments)
        if adapter_directory and base is not checkpoint:  # transformers applies one beside the full weights
            model = apply_adapter(model, adapter_directory)
        if "device_map" in arguments:
            return model
        # The weights are still memory-mapped here.
        if get_free_memory(torch.device(device)) < _MEMORY_HEADROOM * model.get_memory_footprint():
            release_unused_models()
        return model.to(device)


def _build_arguments(checkpoint: Checkpoint, config: Any, device: str) -> dict[str, Any]:
    options = checkpoint.options
    dtype = options.dtype if options.dtype not in (None, "int8") else _get_default_dtype(device)
    defaults: dict[str, Any] = {"dtype": dtype, "trust_remote_code": False}
    if checkpoint.gguf_file:  # packed weights would download a kernel from the hub
        defaults["quantization_config"] = GgufConfig(dequantize=True)
    elif options.model_kwargs.get("quantization_config") or getattr(config, "quantization_config", None):
        defaults["device_map"] = device  # quantizers select their kernels, and their own device, at load
    return defaults | dict(options.model_kwargs) | _copy_window_options(options)


def _select_model_class(config: Any) -> Any:
    """Some multimodal families, such as Mistral 3, have no entry among the causal language models."""
    is_image_text = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not config.is_encoder_decoder
    if is_image_text and type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def load_encoder(model_class: Any, name: str, options: LoadOptions, **arguments: Any) -> Any:
    """Return a checker model on its device. `arguments` go to `from_pretrained`."""
    with guard_encoder_load(name, options):
        return _load_weights(model_class, name, options.hub_options | arguments).to(options.resolve_device())


def _load_weights(model_class: Any, name: str, arguments: dict[str, Any]) -> Any:
    # By default transformers downloads kernels, and looks for an adapter despite `local_files_only`.
    arguments = {"use_kernels": False, "adapter_kwargs": select_file_options(arguments)} | arguments
    try:
        return model_class.from_pretrained(name, **arguments).eval()
    except RuntimeError:
        if not executor_module._shutdown:
            raise
    # The main thread ended during the load, which shut down transformers' executor.
    raise_if_unavailable()
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"
    return model_class.from_pretrained(name, **arguments).eval()


def resolve_file(name: str, filename: str, options: LoadOptions) -> str:
    """Return the local path of one of a model's files, which is downloaded if necessary."""
    arguments = options.hub_options
    del arguments["trust_remote_code"]
    with guard_load(name):
        return str(cached_file(name, filename, **arguments))


def _get_default_dtype(device: str) -> str:
    if device.startswith("cpu"):
        return "auto"  # as stored; the kernel determines the arithmetic
    return "float16" if device.startswith("cuda") and not has_native_bfloat16(device) else "bfloat16"
