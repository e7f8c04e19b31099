"""Forks between and during calls, loads after the main thread has ended, and exits during a call."""

import atexit
import json
import os
import signal
import sys
import threading
import time
import warnings

import torch

results, call_ended = {}, threading.Event()


@atexit.register  # before the package is imported, so that it runs after the package's handler
def print_results():
    call_ended.wait(60)
    print(json.dumps(results))


def get_outcome(function):
    try:
        return function()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def run_in_forked_child(*functions):
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        signal.alarm(60)  # ends a deadlocked child
        os.write(writer, json.dumps([get_outcome(function) for function in functions]).encode())
        os._exit(0)
    os.close(writer)
    os.waitpid(pid, 0)
    return json.loads(os.read(reader, 1 << 16) or '"deadlock"')


def fork_while_blocked(owner, name, call, child_functions):
    """Fork while another thread's `call` is inside the method `name` of `owner`."""
    reached, released, original = threading.Event(), threading.Event(), getattr(owner, name)

    def block(*args, **kwargs):
        setattr(owner, name, original)
        reached.set()
        released.wait()
        return original(*args, **kwargs)

    setattr(owner, name, block)
    (thread := threading.Thread(target=call)).start()
    reached.wait()
    outcomes = run_in_forked_child(*child_functions)
    released.set()
    thread.join()
    return outcomes


def run_after_main_thread(chat_model_class):
    threading.main_thread().join()
    llm = chat_model_class(model=sys.argv[1], dtype="float32", method="plain", max_tokens=4)
    results["after main thread"] = get_outcome(lambda: llm.invoke("Hi").text)
    runner, started = llm.backend.engine.runner, threading.Event()
    forward = runner.forward

    def forward_slowly(batch):
        started.set()
        time.sleep(0.05)
        return forward(batch)

    def call_until_exit():
        results["running at exit"] = get_outcome(lambda: llm.invoke("Hi", max_tokens=900).text)
        call_ended.set()

    runner.forward = forward_slowly
    threading.Thread(target=call_until_exit, daemon=True).start()
    started.wait()


def main():
    from ccd_integrations import CCDChatModel
    from ccd_integrations.premises.planner import Planner

    warnings.simplefilter("ignore", DeprecationWarning)  # fork in a multi-threaded process
    torch.set_num_threads(2)  # a child would deadlock on the parent's OpenMP threads
    llm = CCDChatModel(model=sys.argv[1], method="plain", max_tokens=4)
    functions = invoke, count_tokens = (lambda: llm.invoke("Hi").text), (lambda: llm.get_num_tokens("Hi"))
    results["expected"] = [invoke(), count_tokens()]
    tokenizer, runner = llm.backend.runtime.template.tokenizer, llm.backend.engine.runner
    results["fork while tokenizing"] = fork_while_blocked(tokenizer, "encode", count_tokens, functions)
    results["fork while decoding"] = fork_while_blocked(runner, "forward", invoke, functions)
    results["fork while planning"] = fork_while_blocked(Planner, "plan_request", invoke, functions)
    results["fork between calls"] = run_in_forked_child(*functions)
    threading.Thread(target=run_after_main_thread, args=[CCDChatModel]).start()


if __name__ == "__main__":
    main()
