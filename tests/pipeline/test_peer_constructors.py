"""Argument values and combinations that the other wrappers' constructors accept."""

import copy

import pytest
from langchain_huggingface import HuggingFacePipeline
from pydantic import ValidationError
from transformers import pipeline

from ccd_integrations.errors import InputError
from ccd_integrations.settings import Settings
from tests.models import create_tiny_model

JSON_MODE = {"type": "json_object"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"context_window": -1, "prompt_key": "prompt", "json_mode": False, "additional_kwargs": {}}, {}),
        ({"seed": -1, "repeat_last_n": -1, "mirostat": 0, "mirostat_eta": 0.1, "mirostat_tau": 5.0}, {}),
        ({"additional_kwargs": {"num_batch": 64, "use_mmap": False, "top_k": 5}}, {"top_k": 5}),
        ({"client_kwargs": {"timeout": 9}, "async_client_kwargs": {}}, {"timeout": 9}),
        ({"reasoning": True}, {"chat_template_kwargs": {"enable_thinking": True, "thinking": True}}),
        (
            {"model_kwargs": {"response_format": JSON_MODE, "top_p": 0.5, "revision": "main"}},
            {"response_format": JSON_MODE, "top_p": 0.5, "model_kwargs": {"revision": "main"}},
        ),
        (
            {"tokenizer_kwargs": {"cache_dir": "cache", "local_files_only": True, "use_fast": True}},
            {"model_kwargs": {"cache_dir": "cache", "local_files_only": True}},
        ),
        (
            {"model_name": "org/model:Q4_K_M", "tokenizer_name": "org/model"},
            {"model": "org/model:Q4_K_M", "tokenizer": "org/model"},
        ),
    ],
)
def test_argument_is_translated(arguments, expected):
    assert dict(Settings(**arguments)) == dict(Settings()) | expected


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"model": "llama3.1:8b"}, "Ollama tag.*chat model as model="),
        ({"client_kwargs": {"headers": {"Authorization": "Bearer x"}}}, "'headers'.*api_key="),
        ({"repeat_penalty": 1.2, "repeat_last_n": 0}, "1 disables it"),
        ({"format": "yaml"}, "'json' or a JSON schema"),
        ({"model_kwargs": {"presence_penalty": 0.5}}, "use repetition_penalty"),
        ({"tokenizer_kwargs": {"trust_remote_code": True}}, "use model_kwargs"),
        ({"generate_kwargs": {"min_new_tokens": 5}}, "upper limit"),
    ],
)
def test_argument_is_refused_with_its_equivalent(arguments, advice):
    with pytest.raises(ValidationError, match=advice):
        Settings(**arguments)


def test_constructor_setting_is_refused_in_a_call():
    with pytest.raises(InputError, match=r"context_window .* pass it to the constructor"):
        Settings().merge_call_settings({"context_window": 512})


def test_loaded_model_takes_precedence_over_its_name(scripted_model):
    model, tokenizer = scripted_model.model, scripted_model.tokenizer
    settings = Settings(model_name="org/model", tokenizer_name="org/model", model=model, tokenizer=tokenizer)
    assert (settings.model, settings.tokenizer) == (model, tokenizer)


def test_pipeline_keeps_its_generation_arguments(scripted_model):
    model, tokenizer = create_tiny_model(), copy.copy(scripted_model.tokenizer)
    generator = pipeline("text-generation", model, tokenizer=tokenizer, device="cpu", max_new_tokens=7)
    settings = Settings(llm=HuggingFacePipeline(pipeline=generator), model_id="org/model")
    assert (settings.model, settings.max_tokens) == (model, 7)
