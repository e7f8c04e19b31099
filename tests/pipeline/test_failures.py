"""Errors, cancellation and limits, in both adapters."""

import asyncio
import gc
import logging
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from ccd_integrations import errors
from ccd_integrations.lifecycle import limits
from tests.models import SMALL, ScriptedModel, copy_small_tokenizer

LONG = "word " * 200


def test_errors_are_not_value_or_type_errors():
    classes = [error_class for error_class in vars(errors).values() if isinstance(error_class, type)]
    assert classes
    assert not any(issubclass(error_class, ValueError | TypeError) for error_class in classes)


def test_context_overflow_reports_both_lengths_before_any_forward_pass(scripted, scripted_model):
    with pytest.raises(errors.ContextOverflowError, match=r"20\d\d tokens.*1024"):
        scripted.invoke("word " * 2000, method="ccd")
    assert scripted_model.steps == 0


@pytest.mark.parametrize("chat_template", ["{{ messages[0].content }}<|im_end|>", None])
@pytest.mark.parametrize("suffix", ["", "<|im_end|>"])
def test_context_overflow_logs_no_warning(make_client, caplog, monkeypatch, chat_template, suffix):
    tokenizer = copy_small_tokenizer(
        model_max_length=1024, chat_template=chat_template, deprecation_warnings={}
    )
    client = make_client(**ScriptedModel(tokenizer).settings)
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    with pytest.raises(errors.ContextOverflowError):
        client.invoke("word " * 2000 + suffix)
    assert caplog.messages == []
    tokenizer.encode("word " * 2000)
    assert "longer than the specified maximum" in caplog.text


def test_reply_stops_at_the_context_window(scripted, scripted_model):
    scripted_model.set_script(LONG)
    answer = scripted.invoke("word " * 980)
    assert (answer.finish_reason, answer.input_tokens + answer.output_tokens) == ("length", 1024)


def test_message_size_limit(scripted):
    with pytest.raises(errors.ContextOverflowError, match="characters"):
        scripted.invoke("x" * (limits.MAX_PROMPT_CHARACTERS + 1))


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("injected"), ValueError("injected")])
def test_model_error_mid_stream_raises_decoding_error(scripted, scripted_model, error):
    references = []

    def fail(position, logits):
        if position == 3:
            references.append(weakref.ref(logits))
            raise error

    scripted_model.set_script("one two three four", before_step=fail)
    stream = scripted.stream("Count")
    assert next(stream) + next(stream) == "one two"
    with pytest.raises(errors.DecodingError, match="injected"):
        next(stream)
    gc.collect()
    assert references[0]() is None
    scripted_model.set_script("Back.")
    assert scripted.invoke("Again").text == "Back."


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_logits(scripted, scripted_model, value):
    scripted_model.set_script("one two", before_step=lambda position, logits: logits[..., 9].fill_(value))
    with pytest.raises(errors.DecodingError, match="non-finite"):
        scripted.invoke("Count")


class StepBarrier:
    """Blocks the model in its second step."""

    def __init__(self):
        self.reached, self.released = threading.Event(), threading.Event()

    def __call__(self, position, logits):
        if position == 2:
            self.reached.set()
            assert self.released.wait(30)


def count_steps_until_idle(client, scripted_model, barrier):
    scripted_model.before_step = None
    barrier.released.set()
    client.invoke("Next", max_tokens=1)
    return scripted_model.steps - 1


def test_closing_a_stream_stops_decoding(scripted, scripted_model):
    scripted_model.set_script(LONG, before_step=(barrier := StepBarrier()))
    stream = scripted.stream("Talk")
    next(stream)
    assert barrier.reached.wait(30)
    stream.close()
    assert count_steps_until_idle(scripted, scripted_model, barrier) == 2


async def test_cancellation_stops_decoding_without_blocking_the_event_loop(scripted, scripted_model):
    scripted_model.set_script(LONG, before_step=(barrier := StepBarrier()))
    task = asyncio.create_task(scripted.ainvoke("Talk"))
    while not barrier.reached.is_set():  # would never run again if the call blocked the loop
        await asyncio.sleep(0.005)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert count_steps_until_idle(scripted, scripted_model, barrier) == 2


def test_timeout(scripted, scripted_model):
    scripted_model.set_script(LONG, before_step=(barrier := StepBarrier()))
    with pytest.raises(TimeoutError, match=r"timeout=0\.3"):
        scripted.invoke("Talk", timeout=0.3)
    assert count_steps_until_idle(scripted, scripted_model, barrier) <= 2


def test_full_queue_raises_overloaded_error(scripted, scripted_model, monkeypatch):
    monkeypatch.setattr(limits, "MAX_QUEUED_REQUESTS", 2)
    scripted_model.set_script("one two", before_step=(barrier := StepBarrier()))
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(scripted.invoke, "First")]
        assert barrier.reached.wait(30)
        rejected = threading.Event()
        for _ in range(3):
            calls.append(pool.submit(scripted.invoke, "More"))
            calls[-1].add_done_callback(lambda call: rejected.set())
        assert rejected.wait(30)
        barrier.released.set()
    assert [type(call.exception()) for call in calls if call.exception()] == [errors.OverloadedError]


def test_unknown_setting_error_names_the_setting(make_client, scripted):
    with pytest.raises(ValueError, match=r"'alpah'.*'alpha'"):
        make_client(model=SMALL, alpah=3)
    with pytest.raises(errors.InputError, match="'alpah'"):
        scripted.invoke("Hi", alpah=3)


@pytest.mark.parametrize(
    "call",
    [
        {"beta": 2},
        {"alpha": float("nan")},
        {"method": "best"},
        {"max_tokens": 0},
        {"stop": [""]},
        {"question": "absent"},
        {"neutral_question": " "},
    ],
)
def test_invalid_value_error_names_the_setting(scripted, call):
    with pytest.raises(errors.InputError, match=next(iter(call))):
        scripted.invoke("Hi", **call)


def test_missing_model_raises_model_load_error(make_client, tmp_path):
    with pytest.raises(errors.ModelLoadError, match="absent"):
        make_client(model=tmp_path / "absent").invoke("Hi")


def test_loaded_model_requires_tokenizer(make_client, scripted_model):
    with pytest.raises(ValueError, match="tokenizer="):
        make_client(model=scripted_model.model)


@pytest.mark.parametrize("prompt", [None, 7, [7]])
def test_scoring_a_non_prompt_raises_input_error(scripted, prompt):
    with pytest.raises(errors.InputError, match="must be"):
        scripted.llm.score(prompt, ["Yes"])
