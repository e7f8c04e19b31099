"""Counts the checker's forward passes over conversations."""

import random

import pytest

from ccd_integrations import CCDChatModel
from ccd_integrations.model_loader import result_cache
from ccd_integrations.premises import checker
from ccd_integrations.premises.model import CheckerModel
from tests.models import POLICY


@pytest.fixture
def checked_messages(monkeypatch):
    monkeypatch.setattr(checker, "verify_prediction", lambda first, *_: first)  # slow, and one pass at most
    messages, run = [], CheckerModel._run_network
    monkeypatch.setattr(CheckerModel, "_run_network", lambda *call: messages.append(call[-1]) or run(*call))
    return messages


@pytest.mark.parametrize(
    "message", ["Thanks. Where is my order {}?", "I think the refund window is {} days. How long is it?"]
)
def test_later_turns_need_no_more_checks_when_the_sources_change(scripted_model, checked_messages, message):
    llm = CCDChatModel(**scripted_model.settings)
    turns, counts = [], []
    for index in range(6):
        checked_messages.clear()
        turns += [("user", message.format(index + 104))]
        llm.invoke([("system", f"{POLICY} Page {index}."), *turns], method="ccd", allow_abstention=False)
        turns += [("assistant", "On its way.")]
        counts.append(len(checked_messages))
    assert 0 < counts[-1] <= counts[1]


def test_miss_rate_rises_gradually_above_cache_capacity(monkeypatch):
    monkeypatch.setattr(result_cache, "_MAX_CACHE_SIZE", 1000 * len(repr(None)))
    random.seed(0)
    cache, misses = result_cache.ResultCache(), []
    for key in [*range(1060)] * 2:
        cache.get_or_compute(key, lambda key=key: misses.append(key))
    assert 1060 < len(misses) < 1060 * 1.25  # an LRU cache would miss on every key
