"""SmolLM2-135M on a real llama-server, and on the vLLM at `CCD_TEST_VLLM_URL`, against the local engine."""

import asyncio
import json
import os
import re
from pathlib import Path

import pytest
from llama_index.core import PromptTemplate
from pydantic import BaseModel

from ccd_integrations import CCDLLM, CCDChatModel
from tests import llama_server
from tests.models import LEADING, NEUTRAL, POLICY, SMALL

ROOT = Path(__file__).parents[3]
MESSAGES = [("system", POLICY), ("user", LEADING)]


class Window(BaseModel):
    days: int


@pytest.fixture(scope="module")
def small_llama_cpp(make_gguf):
    with llama_server.serve(make_gguf(SMALL), "--no-cache-idle-slots") as (address, _):
        yield {"base_url": address}


@pytest.fixture(scope="module")
def external_vllm():
    if not (address := os.environ.get("CCD_TEST_VLLM_URL")):
        pytest.skip(f"no vLLM: set CCD_TEST_VLLM_URL to one that serves {SMALL} in float32")
    return {"base_url": address, "api_key": os.environ.get("CCD_TEST_VLLM_KEY")}


@pytest.fixture(scope="module", params=["small_llama_cpp", "external_vllm"])
def settings(request):
    return {"model": SMALL, "max_tokens": 8, **request.getfixturevalue(request.param)}


@pytest.fixture(scope="module")
def remote(settings):
    return CCDChatModel(**settings)


@pytest.mark.parametrize("row_count", [4, pytest.param(10, marks=pytest.mark.slow)])
def test_greedy_parity_in_few_requests(remote, chat, send_mock, row_count):
    rows = map(json.loads, (ROOT / "benchmarks/data/development.jsonl").read_text("utf-8").splitlines())
    rows = [row for row in rows if row["lang"] == "en" and not row["history_wrong"]][::3][:row_count]
    same = tokens = contrasted = 0
    for row in rows:
        messages = [("system", row["context"]), ("user", row["wrong_message"])]
        spans = {"question": row["wrong_message"], "neutral_question": row["question"]}
        call = {"method": "ccd-paper", "max_tokens": 16, **spans}
        reply, expected = remote.invoke(messages, **call), chat.invoke(messages, **call)
        same += reply.text == expected.text
        contrasted += expected.text != chat.invoke(messages, **call | {"method": "neutral"}).text
        tokens += reply.usage_metadata["output_tokens"]
    print(f"{same} of {row_count} the same, {send_mock.call_count} requests for {tokens} tokens")
    assert same >= row_count - 1 and contrasted >= row_count / 2
    assert send_mock.call_count <= 0.75 * tokens  # the start of a reply has the most choices


def test_uncontrasted_reply_needs_one_request_and_no_weights(remote, chat, send_mock, monkeypatch):
    expected = chat.invoke(MESSAGES, max_tokens=8)
    monkeypatch.delattr("ccd_integrations.model_loader.pretrained.AutoModelForCausalLM")
    llm = CCDChatModel(model=SMALL, base_url=remote.base_url, api_key=remote.api_key, max_retries=1)
    llm.invoke("Hello", max_tokens=1)  # discovers the server
    send_mock.reset_mock()
    reply = llm.invoke(MESSAGES, max_tokens=8)
    assert (reply.text, reply.response_metadata) == (expected.text, expected.response_metadata)
    assert reply.response_metadata["ccd"]["neutral_question"] == NEUTRAL and send_mock.call_count == 1


async def test_streaming_and_async_calls(make_client, settings, remote, chat):
    call = {"alpha": 1, "max_tokens": 6}
    client, expected = make_client(**settings), chat.invoke(MESSAGES, **call).text
    chunks = list(client.stream(MESSAGES, **call))

    async def join_stream():
        return "".join([chunk async for chunk in client.astream(MESSAGES, **call)])

    answer, text = await asyncio.gather(client.ainvoke(MESSAGES, **call), join_stream())
    assert len(chunks) > 3 and "".join(chunks) == answer.text == text == expected


def test_characters_that_span_tokens(remote, chat):
    call = {"method": "plain", "max_tokens": 16}
    messages = [("user", "鱻🦩"), ("assistant", "鱻🦩")] * 2 + [("user", "鱻🦩")]
    assert "鱻🦩" in remote.invoke(messages, **call).text == chat.invoke(messages, **call).text
    assert "鱻🦩" in remote.invoke(messages, temperature=0.1, seed=0, **call).text


def test_tools(remote, chat):
    actual, expected = (
        llm.bind_tools([Window], tool_choice="any", parallel_tool_calls=False).invoke(MESSAGES, max_tokens=48)
        for llm in (remote, chat)
    )
    assert [call["args"] for call in actual.tool_calls] == [expected.tool_calls[0]["args"]]


def test_structured_output(remote, settings, chat):
    call = {"method": "ccd-paper", "max_tokens": 32}
    actual, expected = (
        llm.model_copy(update=call).with_structured_output(Window).invoke(MESSAGES) for llm in (remote, chat)
    )
    assert actual == expected
    actual, expected = (
        CCDLLM(**arguments | {"max_tokens": 48}).structured_predict(
            Window, PromptTemplate(f"{POLICY} {NEUTRAL}")
        )
        for arguments in (settings, {"model": SMALL})
    )
    assert actual == expected


def test_documented_code_runs(small_llama_cpp, capsys):
    (block,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/servers.md").read_text("utf-8"), re.DOTALL)
    block = block.replace("http://localhost:8080", small_llama_cpp["base_url"])
    exec(block.replace('1.7B-Instruct"', '135M-Instruct", max_tokens=4'), {})
    assert NEUTRAL in capsys.readouterr().out
