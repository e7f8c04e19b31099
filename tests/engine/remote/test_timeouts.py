"""Timeouts and cancellation, against a server that never finishes a response."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from ccd_integrations import CCDChatModel, CCDNeutralizer
from ccd_integrations.errors import RequestTimeoutError
from ccd_integrations.lifecycle import threads
from ccd_integrations.lifecycle.process import join_threads
from tests.loopback import wait_until


@pytest.fixture
def settings(tiny_directory, fake_server):
    return {"model": tiny_directory, "base_url": fake_server.address, "method": "plain", "max_tokens": 2}


@pytest.fixture(params=["stall during discovery", "stall during decoding", "comments during decoding"])
def client(request, make_client, settings, fake_server):
    client = make_client(**settings)
    fault, _, stage = request.param.split()
    if stage == "decoding":
        client.invoke("Hello")
    fake_server.faults = [fault] * 100
    return client


def assert_resources_are_freed(fake_server):
    assert join_threads(20)
    wait_until(lambda: not fake_server.stalled_connections)


async def wait_for_stalled_connection(fake_server):
    async with asyncio.timeout(60):
        while not fake_server.stalled_connections:
            await asyncio.sleep(0.01)


def test_constructor_and_profile_send_no_request(make_client, settings, send_mock, fake_server):
    make_client(**settings)
    assert "max_input_tokens" not in CCDChatModel(**settings).profile
    assert CCDChatModel(**settings, profile={"max_input_tokens": 7}).profile["max_input_tokens"] == 7
    assert (send_mock.call_count, fake_server.authorizations) == (0, [])


async def test_timeout_applies_to_every_concurrent_call(client, fake_server):
    """There are more async calls than pool threads. Other limits would raise `ServerError` instead."""
    loop = asyncio.get_running_loop()
    with ThreadPoolExecutor(4) as pool:
        calls = [client.ainvoke("Hello", timeout=0.2) for _ in range(40)]
        calls += [loop.run_in_executor(pool, lambda: client.invoke("Hello", timeout=0.2)) for _ in range(2)]
        calls += [loop.run_in_executor(pool, lambda: list(client.stream("Hello", timeout=0.2)))]
        errors = await asyncio.gather(*calls, return_exceptions=True)
    assert {type(error) for error in errors} == {RequestTimeoutError}
    assert_resources_are_freed(fake_server)


async def test_cancellation_frees_threads_and_connections(client, fake_server):
    tasks = [asyncio.create_task(client.ainvoke("Hello")) for _ in range(3)]
    await wait_for_stalled_connection(fake_server)
    for task in tasks:
        task.cancel()
    errors = await asyncio.gather(*tasks, return_exceptions=True)
    assert {type(error) for error in errors} == {asyncio.CancelledError}
    assert_resources_are_freed(fake_server)
    fake_server.faults = []
    assert (await client.ainvoke("Hello")).text


async def test_timeout_applies_while_the_thread_pool_is_full(settings, fake_server, monkeypatch):
    monkeypatch.setattr(threads, "_blocking_pool", threads.WorkerPool("ccd-worker", max_threads=1))
    llm, fake_server.faults = CCDChatModel(**settings), ["stall"]
    blocking_call = asyncio.create_task(llm.ainvoke("Hello"))
    await wait_for_stalled_connection(fake_server)
    with pytest.raises(RequestTimeoutError):
        await llm.ainvoke("Hello", timeout=0.05)
    assert not blocking_call.done()
    blocking_call.cancel()


def test_timeout_applies_to_a_standalone_rewrite(settings, fake_server):
    """Only a rewrite by the language model contacts the server."""
    fake_server.faults = ["stall"] * 10
    with pytest.raises(RequestTimeoutError):
        CCDNeutralizer(**settings, timeout=0.2).invoke("A mooring permit is 80 euros, right?")
