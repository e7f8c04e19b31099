"""The arguments of `ChatOpenAI`, `ChatOllama`, `ChatHuggingFace`, `HuggingFaceLLM` and `Ollama`."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from pydantic.fields import FieldInfo

type Arguments = dict[str, Any]
type Rule = Callable[[Any], Arguments]
"""Returns the equivalent arguments for a value, or raises `ValueError` with advice."""

_MERGED_ARGUMENTS = ("model_kwargs", "chat_template_kwargs")
_OLLAMA_TAG = re.compile(r"[\w./-]{2,}:[\w.-]+")
_USE_WRAPPING = "to keep using that provider, pass its chat model as model="
# `ChatOpenAI` and `ChatHuggingFace` take these in `model_kwargs`, which here go to `from_pretrained`.
_REQUEST_ARGUMENTS = {
    "do_sample", "frequency_penalty", "logit_bias", "logprobs", "max_completion_tokens", "max_new_tokens",
    "max_tokens", "n", "parallel_tool_calls", "presence_penalty", "reasoning_effort", "repetition_penalty",
    "response_format", "seed", "stop", "stream_options", "temperature", "top_k", "top_logprobs", "top_p",
    "user",
}  # fmt: skip


def _rename(name: str) -> Rule:
    return lambda value: {name: value}


def _nest(parent: str, name: str) -> Rule:
    return lambda value: {parent: {name: value}}


def _ignore(value: Any) -> Arguments:
    return {}


def _refuse(advice: str, *harmless_values: Any) -> Rule:
    def refuse(value: Any) -> Arguments:
        if value not in harmless_values and value not in ({}, [], ()):
            raise ValueError(advice)
        return {}

    return refuse


def _flatten(value: Any) -> Arguments:
    if not isinstance(value, Mapping):
        raise ValueError("it must be a mapping of other arguments")
    return dict(value)


def _flatten_known(rules: Mapping[str, Rule], advice: str) -> Rule:
    def flatten(value: Any) -> Arguments:
        arguments: Arguments = {}
        for name, item in _flatten(value).items():
            if name not in rules:
                raise ValueError(f"{name!r} has no equivalent; {advice}")
            _merge_arguments(arguments, rules[name](item), name)
        return arguments

    return flatten


def _convert_format(value: Any) -> Arguments:
    if isinstance(value, Mapping):
        return {"response_format": {"type": "json_schema", "json_schema": {"schema": value}}}
    if value not in ("json", "", True, False):
        raise ValueError("it must be 'json' or a JSON schema; for a class, use with_structured_output")
    return {"response_format": {"type": "json_object"}} if value else {}


def _convert_device_map(value: Any) -> Arguments:
    is_distributed = isinstance(value, Mapping) or value in (
        "auto",
        "balanced",
        "balanced_low_0",
        "sequential",
    )
    if is_distributed:
        return {"model_kwargs": {"device_map": value}}
    return {"device": f"cuda:{value}" if isinstance(value, int) else value}


def _convert_reasoning(value: Any) -> Arguments:
    effort = value.get("effort") if isinstance(value, Mapping) else value
    options = {"reasoning_effort": effort} if isinstance(effort, str) else {}
    if effort in (False, "none"):
        return {"chat_template_kwargs": {"enable_thinking": False, **options}}
    return {"chat_template_kwargs": {"enable_thinking": True, "thinking": True, **options}}  # Granite's name


def _convert_pipeline(llm: Any) -> Arguments:
    if (pipeline := getattr(llm, "pipeline", None)) is None:
        raise ValueError(f"pass a hub id as model=, or, {_USE_WRAPPING}")
    # transformers has no public accessor for the generation arguments that `pipeline(...)` was given.
    generation = pipeline._generate_kwargs | (llm.pipeline_kwargs or {})
    return {"model": pipeline.model, "tokenizer": pipeline.tokenizer, **generation}


_TOKENIZER_RULES = {
    **{name: _nest("model_kwargs", name) for name in ("token", "cache_dir", "local_files_only")},
    # Nothing is padded or truncated.
    **dict.fromkeys(("max_length", "model_max_length", "padding", "padding_side", "truncation"), _ignore),
    "use_fast": _ignore,
}
_RULES_BY_NAMES: dict[str, Rule] = {
    "model_name model_id repo_id": _rename("model"),
    "tokenizer_name": _rename("tokenizer"),
    "llm": _convert_pipeline,
    "max_new_tokens max_completion_tokens": _rename("max_tokens"),
    "num_predict": lambda value: {} if value in (-1, -2) else {"max_tokens": value},
    "num_ctx": _rename("context_window"),
    "stop_sequences stop_sequence stop_strings": _rename("stop"),
    "repeat_penalty": _rename("repetition_penalty"),
    "request_timeout": _rename("timeout"),
    "api_base openai_api_base": _rename("base_url"),
    "openai_api_key": _rename("api_key"),
    "torch_dtype": _rename("dtype"),
    "device_map": _convert_device_map,
    "num_gpu": lambda value: {"device": "cpu"} if value == 0 else {},
    "huggingfacehub_api_token": _nest("model_kwargs", "token"),
    "format json_mode": _convert_format,
    "reasoning reasoning_effort think thinking": _convert_reasoning,
    "generate_kwargs pipeline_kwargs additional_kwargs options extra_body": _flatten,
    "tokenizer_kwargs": _flatten_known(
        _TOKENIZER_RULES, "use model_kwargs, which the tokenizer reads too, or pass a loaded tokenizer="
    ),
    "client_kwargs sync_client_kwargs async_client_kwargs": _flatten_known(
        {"timeout": _rename("timeout")}, f"api_key= sends a bearer token; or, {_USE_WRAPPING}"
    ),
    # These describe a transport or a memory layout, or ask for what always happens.
    "batch_size disabled_params f16_kv is_chat_model is_function_calling_model keep_alive low_vram numa "
    "num_batch num_keep num_thread pad_token_id padding_side prompt_key stream_chunk_timeout stream_options "
    "stream_usage strict tiktoken_model_name tokenizer_outputs_to_remove use_cache use_mlock use_mmap "
    "validate_model_on_init": _ignore,
    # These have no effect without beam search or mirostat, which are refused.
    "early_stopping length_penalty mirostat_eta mirostat_tau": _ignore,
    "n num_beams num_return_sequences": _refuse("one reply is decoded; make several calls with batch", 1),
    "presence_penalty frequency_penalty no_repeat_ngram_size": _refuse("use repetition_penalty", 0),
    "repeat_last_n": _refuse("repetition_penalty covers the whole prompt and reply, and 1 disables it", -1),
    "penalize_newline": _refuse("repetition_penalty covers every token", True),
    "min_length min_new_tokens": _refuse("ask for a length in the prompt; max_tokens is an upper limit", 0),
    "main_gpu": _refuse("use device='cuda:N'", 0),
    "truncation": _refuse("a prompt is never truncated, so trim its messages", False, "disabled"),
    "user": _refuse("put it in the call's metadata"),
    "mirostat min_p": _refuse("use temperature, top_p and top_k", 0),
    "tfs_z typical_p": _refuse("use temperature, top_p and top_k", 1),
    "logit_bias bad_words_ids suppress_tokens": _refuse("use structured output to constrain a reply"),
    "stopping_ids eos_token_id": _refuse("the model's own end tokens apply; use stop for other strings"),
    "generation_config": _refuse("pass its values as settings, such as max_tokens and temperature"),
    "max_length": _refuse("use max_tokens or context_window"),
    "return_full_text": _refuse("only new text is returned", False),
    "system_message": _refuse("send a system message with the prompt"),
    "client async_client root_client root_async_client http_client http_async_client http_socket_options "
    "default_headers default_query headers organization openai_organization openai_proxy service_tier store "
    "include include_response_headers use_previous_response_id use_responses_api verbosity "
    "context_management prompt_cache_options": _refuse(_USE_WRAPPING, False),
}  # fmt: skip
RULES = {name: rule for names, rule in _RULES_BY_NAMES.items() for name in names.split()}


def translate_arguments(arguments: Mapping[str, Any], fields: Mapping[str, FieldInfo]) -> Arguments:
    """Return `arguments` under our names. `None` selects the default, except that it disables drafts."""
    pending = [(name, value, name) for name, value in arguments.items()]
    translated: Arguments = {}
    while pending:
        name, value, source = pending.pop(0)
        if name in ("context_window", "seed", "top_k") and value == -1:  # Ollama's and vLLM's default
            continue
        if value is None and name != "draft_model" and (name in RULES or name in fields):
            continue
        if name in RULES and name not in fields:
            try:
                pending += [(*equivalent, name) for equivalent in RULES[name](value).items()]
            except ValueError as error:
                raise ValueError(f"{name} is not supported: {error}.") from None
            continue
        if name == "model_kwargs" and isinstance(value, Mapping):
            pending += [(key, item, name) for key, item in value.items() if key in _REQUEST_ARGUMENTS]
            value = {key: item for key, item in value.items() if key not in _REQUEST_ARGUMENTS}
        _merge_arguments(translated, {name: value}, source)
    if (is_sampled := translated.pop("do_sample", None)) is not None:
        translated["temperature"] = translated.get("temperature", 1.0) if is_sampled else 0.0
    _reject_ollama_tag(translated)
    return translated


def _merge_arguments(merged: Arguments, arguments: Arguments, source: str) -> None:
    """`source` is the argument that `arguments` were translated from."""
    for name, value in arguments.items():
        previous = merged.get(name, value)
        if name in _MERGED_ARGUMENTS and isinstance(value, Mapping) and isinstance(previous, Mapping):
            value = {**previous, **value}
        elif name in ("model", "tokenizer") and isinstance(previous, str) != isinstance(value, str):
            value = previous if isinstance(value, str) else value  # a name beside a loaded object is a label
        elif previous is not value and previous != value:
            raise ValueError(f"{source} conflicts with another value for {name}.")
        merged[name] = value


def _reject_ollama_tag(arguments: Arguments) -> None:
    """With `tokenizer`, such a name may be an alias on a server."""
    model = arguments.get("model")
    is_tag = isinstance(model, str) and _OLLAMA_TAG.fullmatch(model) and not os.path.exists(model)
    if is_tag and "tokenizer" not in arguments:
        raise ValueError(
            f"model={model!r} is an Ollama tag: pass a hub id or a directory, or, {_USE_WRAPPING}"
        )
