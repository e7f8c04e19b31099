"""Makes 500 mixed calls, then exits right after `asyncio.wait_for` cancels another."""

import asyncio
import gc
import json
import random
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from ccd_integrations.errors import ContextOverflowError, DecodingError, RequestTimeoutError
from ccd_integrations.lifecycle.native import trim_heap
from ccd_integrations.lifecycle.process import join_threads
from tests.clients import LangChainClient, LlamaIndexClient

FAILING_PROMPT = "zebra"
CALL_WEIGHTS = {
    "sync": 5, "async": 5, "stream": 4, "async stream": 3, "closed": 2, "cancelled": 2, "timed out": 2,
    "async timed out": 2, "failed": 1, "oversized": 1,
}  # fmt: skip
EXPECTED_ERRORS = {
    "cancelled": TimeoutError,
    "timed out": RequestTimeoutError,
    "async timed out": RequestTimeoutError,
    "failed": DecodingError,
    "oversized": ContextOverflowError,
}
PROMPTS = [(f"Is it {n}?", {"neutral_question": f"What is item {n}?"}) for n in range(20)]
LONG_REPLY = {"max_tokens": 900}


def create_clients(directory):
    tokenizer = AutoTokenizer.from_pretrained(directory)
    model, failing_id = AutoModelForCausalLM.from_pretrained(directory), tokenizer.encode(FAILING_PROMPT)[-1]

    def inject_failure(module, inputs):
        if failing_id in inputs[0]:
            raise RuntimeError("injected")

    model.model.embed_tokens.register_forward_pre_hook(inject_failure)
    settings = {"model": model, "tokenizer": tokenizer, "max_tokens": 6, "method": "ccd-paper"}
    return [LangChainClient(**settings, timeout=120), LlamaIndexClient(**settings, timeout=120)]


async def join_stream(stream):
    return "".join([chunk async for chunk in stream])


def make_call(client, call_type, prompt, call, expected, delay):
    match call_type:
        case "sync" | "async":
            is_sync = call_type == "sync"
            reply = client.invoke(prompt, **call) if is_sync else asyncio.run(client.ainvoke(prompt, **call))
            assert (reply.text, reply.report["question"]) == (expected, prompt)
        case "stream":
            assert "".join(client.stream(prompt, **call)) == expected
        case "async stream":
            assert asyncio.run(join_stream(client.astream(prompt, **call))) == expected
        case "closed":
            stream = client.stream(prompt, **call, **LONG_REPLY)
            assert expected.startswith(next(stream))
            stream.close()
        case "cancelled":
            asyncio.run(asyncio.wait_for(client.ainvoke(prompt, **call, **LONG_REPLY), delay))
        case "timed out":
            client.invoke(prompt, **call, **LONG_REPLY, timeout=delay)
        case "async timed out":
            asyncio.run(client.ainvoke(prompt, **call, **LONG_REPLY, timeout=delay))
        case "failed" | "oversized":
            client.invoke(FAILING_PROMPT if call_type == "failed" else "word " * 2000, method="plain")


def measure_memory():
    join_threads(20)
    gc.collect()
    trim_heap()
    tensors = [item for item in gc.get_objects() if type(item) is torch.Tensor]
    return {
        "tensor_bytes": sum(tensor.untyped_storage().nbytes() for tensor in tensors),
        "resident_bytes": psutil.Process().memory_info().rss,
        "object_count": len(gc.get_objects()),
    }


def main():
    clients = create_clients(sys.argv[1])
    expected = [clients[0].invoke(prompt, **call).text for prompt, call in PROMPTS]
    assert len(set(expected)) > 10
    initial_threads = set(threading.enumerate())

    def run_seed(seed):
        generator = random.Random(seed)
        client, index = generator.choice(clients), generator.randrange(len(PROMPTS))
        (call_type,) = generator.choices(list(CALL_WEIGHTS), list(CALL_WEIGHTS.values()))
        try:
            make_call(client, call_type, *PROMPTS[index], expected[index], generator.uniform(0.001, 0.05))
        except EXPECTED_ERRORS.get(call_type, ()) as error:
            assert call_type != "failed" or "injected" in str(error)
        else:
            assert call_type not in EXPECTED_ERRORS, f"{call_type}: the call succeeded"
        return call_type

    call_counts, memory = Counter(), []
    for start in (0, 250):
        with ThreadPoolExecutor(12) as pool:
            call_counts.update(pool.map(run_seed, range(start, start + 250)))
        memory.append(measure_memory())
    threads = [t.name for t in threading.enumerate() if t not in initial_threads or t.name.startswith("ccd")]
    print(json.dumps({"call_counts": call_counts, "memory": memory, "leftover_threads": threads}))
    with suppress(TimeoutError):
        asyncio.run(asyncio.wait_for(clients[0].ainvoke("Hi", method="plain", **LONG_REPLY), 0.05))


if __name__ == "__main__":
    main()
