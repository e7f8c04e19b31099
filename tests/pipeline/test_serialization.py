"""Pickles, JSON and traces of the adapters."""

import json
import pickle
from pathlib import Path

import pytest
import torch
from langchain_core.load import dumps
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from llama_index.core.callbacks import CallbackManager, LlamaDebugHandler

from ccd_integrations import CCDLLM, CCDChatModel, CCDNeutralizer, CCDQueryTransform
from ccd_integrations.errors import InputError
from tests.models import LEADING, NEUTRAL, SMALL

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format_1"
TOKEN = "made-up-hub-token"


def load_fixture(name):
    return pickle.loads((FORMAT_1 / name).read_bytes())


def test_format_1_chat_model_is_restored(chat):
    settings = {"max_tokens": 16, "method": "ccd-paper", "alpha": 0.5, "stop": ["\n"]}
    restored = load_fixture("chat_model.pickle")
    expected = CCDChatModel(model=SMALL, model_kwargs={"revision": "main"}, **settings)
    assert dict(restored) == dict(expected)
    assert restored.invoke(LEADING).text == chat.invoke(LEADING, **settings).text


def test_format_1_llm_is_restored(chat):
    restored = load_fixture("llm.pickle")
    expected = CCDLLM(model=SMALL, max_tokens=16, method="neutral", system_prompt="Be brief.")
    assert restored.to_dict() == expected.to_dict()
    assert restored.complete(LEADING).text == expected.complete(LEADING).text


def test_format_1_neutralizer_is_restored(chat):
    assert load_fixture("neutralizer.pickle").invoke(LEADING) == NEUTRAL


def test_format_1_intervention_gives_the_same_reply(chat):
    call = {"method": "plain", "max_tokens": 16, "intervention_strength": 3}
    reply = chat.invoke("Name a colour.", intervention=FORMAT_1 / "intervention.safetensors", **call)
    assert reply.text == "I'm sorry for the confusion, but as an AI designed to assist with color"
    assert reply.text != chat.invoke("Name a colour.", **call).text


@pytest.mark.parametrize("adapter_class", [CCDChatModel, CCDLLM])
def test_pickle_has_format_version_2_and_later_versions_are_rejected(adapter_class):
    llm = adapter_class(model=SMALL, alpha=2)
    state = llm.__getstate__()
    assert state["format_version"] == 2
    assert pickle.loads(pickle.dumps(llm)).alpha == 2
    with pytest.raises(InputError, match="format version 3"):
        llm.__setstate__(state | {"format_version": 3})


@pytest.mark.parametrize("owner", [CCDChatModel, CCDLLM, CCDNeutralizer, CCDQueryTransform])
def test_pickle_excludes_hub_token(owner):
    model_kwargs = {"token": TOKEN, "revision": "some-branch"}
    original = owner(model=SMALL, model_kwargs=model_kwargs)
    pickled = pickle.dumps(original)
    assert b"some-branch" in pickled and TOKEN.encode() not in pickled
    assert getattr(original, "_adapter", original).model_kwargs == model_kwargs


def test_to_json_excludes_hub_token_and_accepts_torch_objects():
    model_kwargs = {"token": TOKEN, "dtype": torch.bfloat16, "device_map": {"": torch.device("cpu")}}
    llm = CCDLLM(model=SMALL, dtype=torch.float32, model_kwargs=model_kwargs | {"cache_dir": Path("models")})
    assert TOKEN not in repr(llm.to_dict())
    restored = CCDLLM.from_dict(json.loads(llm.to_json()))
    assert restored.dtype == "float32"
    assert restored.model_kwargs == {"dtype": "bfloat16", "device_map": {"": "cpu"}, "cache_dir": "models"}


def test_traces_exclude_hub_token(scripted_model):
    settings = scripted_model.settings | {"model_kwargs": {"token": TOKEN}}
    collector, handler = RunCollectorCallbackHandler(), LlamaDebugHandler(print_trace_on_end=False)
    chat = CCDChatModel(**settings)
    chat.invoke("Hi", {"callbacks": [collector]})
    CCDLLM(**settings, callback_manager=CallbackManager([handler])).complete("Hi")
    for trace in (vars(collector.traced_runs[0]), handler.get_events()):
        assert "Fine." in repr(trace) and TOKEN not in repr(trace)
    assert TOKEN not in dumps(chat)
