import logging
import pickle
import traceback

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.load import dumps
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from llama_index.core.callbacks import CallbackManager, LlamaDebugHandler

from ccd_integrations import CCDLLM, CCDChatModel
from ccd_integrations.errors import InputError, ServerError
from tests import llama_server

KEY = "made-up-key-for-tests"


@pytest.fixture
def settings(tiny_directory, fake_server):
    return {
        "model": tiny_directory,
        "base_url": fake_server.address,
        "api_key": KEY,
        "method": "plain",
        "max_tokens": 2,
    }


def test_api_key_is_sent_and_not_shared_between_adapters(tiny_directory, tiny_gguf):
    with llama_server.serve(tiny_gguf, "--api-key", KEY) as (address, _):
        settings = {"model": tiny_directory, "base_url": address, "method": "plain", "max_tokens": 2}
        authorized = CCDChatModel(api_key=KEY, **settings)
        assert authorized.invoke("Hello").text
        with pytest.raises(ServerError, match=r"HTTP 401.*Check api_key"):
            CCDChatModel(**settings).invoke("Hello")


def test_logs_errors_and_reprs_exclude_api_key(make_client, settings, fake_server, caplog):
    caplog.set_level(logging.DEBUG)
    client = make_client(**settings)
    representations = [
        client.invoke("Hello"),
        client.llm,
        str(client.llm),
        dict(client.llm),
        client.llm.model_dump(),
    ]
    fake_server.faults = [401]
    with pytest.raises(ServerError, match=r"Refused Bearer \*\*\*") as raised:
        client.invoke("Hello")
    assert set(fake_server.authorizations) == {f"Bearer {KEY}"} and fake_server.address in caplog.text
    assert KEY not in repr([representations, caplog.text, traceback.format_exception(raised.value)])


def test_langchain_traces_and_cache_keys_exclude_api_key(settings):
    cache, tracer = InMemoryCache(), RunCollectorCallbackHandler()
    llm = CCDChatModel(cache=cache, **settings)
    llm.invoke("Hello", {"callbacks": [tracer]})
    for record in (vars(cache), vars(tracer.traced_runs[0]), dumps(llm)):
        assert settings["base_url"] in repr(record) and KEY not in repr(record)


def test_llama_index_traces_and_serialization_exclude_api_key(settings):
    tracer = LlamaDebugHandler(print_trace_on_end=False)
    llm = CCDLLM(callback_manager=CallbackManager([tracer]), **settings)
    llm.complete("Hello")
    for record in (tracer.get_events(), llm.to_dict(), llm.to_json()):
        assert settings["model"] in repr(record) and KEY not in repr(record)


def test_pickle_excludes_api_key(make_client, settings):
    client = make_client(**settings)
    client.invoke("Hello")
    assert KEY.encode() not in pickle.dumps(client.llm)


def test_unpickled_adapter_reads_the_key_from_the_environment(
    make_client, settings, fake_server, monkeypatch
):
    client = make_client(**settings)
    pickled, keyless = pickle.dumps(client.llm), pickle.dumps(make_client(**settings | {"api_key": None}).llm)
    client.llm, fake_server.faults = pickle.loads(pickled), [401]
    with pytest.raises(ServerError, match=r"Pickling leaves it out.*CCD_API_KEY"):
        client.invoke("Hello")
    monkeypatch.setenv("CCD_API_KEY", "key-from-the-environment")
    client.llm = pickle.loads(pickled)
    client.invoke("Hello")
    assert fake_server.authorizations[-1] == "Bearer key-from-the-environment"
    assert pickle.loads(keyless).api_key is None


def test_invalid_api_key_error_excludes_the_key(make_client, settings):
    with pytest.raises(InputError, match="api_key must be printable") as raised:
        make_client(**settings | {"api_key": KEY + "\n"}).invoke("Hello")
    assert KEY not in str(raised.value)


def test_placeholder_api_key_is_not_redacted_inside_words(settings):
    assert CCDChatModel(**settings | {"api_key": "x"}).invoke("Hello").text
