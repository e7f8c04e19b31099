from itertools import chain, islice

import pytest

from ccd_integrations import CCDChatModel
from ccd_integrations.errors import RequestTimeoutError, ServerError, ServerLimitError
from ccd_integrations.intervention.fit import fit_intervention
from tests import llama_server
from tests.loopback import find_free_port, wait_until
from tests.models import LEADING, NEUTRAL


@pytest.fixture
def settings(tiny_directory, fake_server):
    return {"model": tiny_directory, "base_url": fake_server.address, "method": "plain", "max_tokens": 6}


@pytest.fixture
def llm(settings, fake_server):
    """Has already discovered the server."""
    llm = CCDChatModel(**settings)
    llm.invoke("Hello", max_tokens=1)
    fake_server.authorizations.clear()
    return llm


def test_transient_failures_are_retried(llm, fake_server, local):
    fake_server.faults = [503, "disconnect"]
    assert llm.invoke("Hello").text == local.invoke("Hello", method="plain").text
    assert len(fake_server.authorizations) == 3


def test_retries_are_bounded(llm, fake_server):
    fake_server.faults = [429] * 5
    with pytest.raises(ServerError, match=r"HTTP 429.*3 attempts"):
        llm.invoke("Hello")
    assert len(fake_server.faults) == 2


@pytest.mark.parametrize("status", [307, 400, 500])
def test_other_statuses_are_neither_retried_nor_followed(llm, fake_server, status):
    fake_server.faults = [status]
    with pytest.raises(ServerError, match=f"{fake_server.address} answered .* HTTP {status}"):
        llm.invoke("Hello")
    assert len(fake_server.authorizations) == 1


def test_unreachable_server_raises_at_the_call(make_client, tiny_directory):
    client = make_client(model=tiny_directory, base_url=f"http://127.0.0.1:{find_free_port()}", max_retries=0)
    with pytest.raises(ServerError, match="cannot be reached"):
        client.invoke("Hello")


def test_unresponsive_server_raises_request_timeout_error(llm, fake_server):
    fake_server.faults = ["stall"]
    with pytest.raises(RequestTimeoutError):
        llm.invoke("Hello", timeout=0.2)


def test_discovery_timeout_raises_server_error(settings, fake_server, monkeypatch):
    monkeypatch.setattr("ccd_integrations.engine.remote.engine._DISCOVERY_TIMEOUT_SECONDS", 0.1)
    fake_server.faults = ["stall"] * 3
    llm = CCDChatModel(**settings)
    with pytest.raises(ServerError, match="did not answer the discovery requests"):
        llm.invoke("Hello")


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ([], "stopped mid-answer"),
        ([{"choices": [{"token_ids": [], "finish_reason": "abort"}]}], "abort"),
        ([{"error": {"message": "The engine is dead"}}], "The engine is dead"),
    ],
)
def test_truncated_stream_raises_server_error(llm, fake_server, ending, cause):
    fake_server.transform_stream = lambda events: chain(islice(events, 2), ending)
    with pytest.raises(ServerError, match=cause):
        llm.invoke("Hello")


@pytest.mark.parametrize("method", ["plain", "ccd-paper"])
def test_killed_llama_server_raises_server_error(make_client, tiny_directory, tiny_gguf, method):
    with llama_server.serve(tiny_gguf) as (address, process):
        client = make_client(model=tiny_directory, base_url=address, method=method, max_retries=0)
        stream = client.stream(LEADING, neutral_question=NEUTRAL)
        next(filter(None, stream))
        process.kill()
        with pytest.raises(ServerError, match=r"stopped mid-answer|cannot be reached"):
            list(stream)


def test_closing_a_stream_stops_the_server(llm, fake_server):
    generated, ended = [], []

    def record_events(events):
        try:
            yield from (generated.append(event) or event for event in events)
        finally:
            ended.append(True)

    fake_server.transform_stream = record_events
    stream = llm.stream("Hello", max_tokens=900)
    next(chunk for chunk in stream if chunk.text)
    stream.close()
    wait_until(lambda: ended)
    assert generated[-1]["choices"][0]["finish_reason"] is None


def test_discovery_is_repeated_after_a_failure(llm, fake_server):
    fake_server.faults, fake_server.logprobs_mode = [500], "raw_logits"
    with pytest.raises(ServerError, match="HTTP 500"):
        llm.invoke("Hello")
    with pytest.raises(ServerLimitError, match="raw_logprobs"):
        llm.invoke("Hello")


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("logprobs_mode", "processed_logprobs", "--logprobs-mode raw_logprobs"),
        ("ignored_fields", {"logprob_token_ids"}, "newer vLLM"),
        ("ignored_fields", {"logit_bias"}, "ignores logit_bias"),
        ("card", {"id": "some-model", "owned_by": "library"}, "neither vLLM nor llama-server"),
    ],
)
def test_inexact_server_raises_server_limit_error(settings, fake_server, name, value, reason):
    setattr(fake_server, name, value)
    with pytest.raises(ServerLimitError, match=reason):
        CCDChatModel(**settings).invoke(LEADING, neutral_question=NEUTRAL, method="ccd-paper", beta=0.1)


def test_fit_intervention_raises_server_limit_error(llm, tmp_path):
    with pytest.raises(ServerLimitError, match="hidden states"):
        fit_intervention(llm, [("Is it?", "Yes", "No")] * 5, tmp_path / "shift")
