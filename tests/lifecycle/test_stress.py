"""Many concurrent calls: no reply is lost or mixed up, and no thread or memory leaks."""

import asyncio
import threading

from ccd_integrations.engine.local.engine import LocalEngine


def test_500_mixed_calls_leak_nothing_and_exit_cleanly(run_script):
    results = run_script("stress")
    assert sum(results["call_counts"].values()) == 500 and len(results["call_counts"]) == 10
    assert results["leftover_threads"] == []
    halfway, final = results["memory"]
    assert final["tensor_bytes"] - halfway["tensor_bytes"] < 4 << 20  # the prefix cache's size varies
    assert final["resident_bytes"] - halfway["resident_bytes"] < 64 << 20
    assert final["object_count"] - halfway["object_count"] < 2000


async def test_waiting_async_calls_hold_no_threads(scripted, scripted_model, monkeypatch):
    released, submitted, submit_request = threading.Event(), [], LocalEngine.submit_request
    monkeypatch.setattr(
        LocalEngine, "submit_request", lambda *arguments: submitted.append(submit_request(*arguments))
    )
    scripted_model.set_script("Fine.", before_step=lambda *_: released.wait(120))
    initial_count = threading.active_count()
    calls = asyncio.gather(*(scripted.ainvoke(f"Item {index}", max_tokens=1) for index in range(200)))
    try:
        async with asyncio.timeout(60):
            while len(submitted) < 200 or threading.active_count() > initial_count + 1:  # the engine's
                await asyncio.sleep(0.01)
    finally:
        released.set()
    assert [answer.text for answer in await calls] == ["Fine"] * 200
