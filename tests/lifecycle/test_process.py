"""Fork and interpreter exit. One subprocess runs every scenario, since its imports are slow."""

import os

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork on this platform")


@pytest.fixture(scope="module")
def results(run_script):
    return run_script("fork_and_exit")


def test_fork_between_calls_works(results):
    assert results["fork between calls"] == results["expected"]


@pytest.mark.parametrize("activity", ["tokenizing", "planning", "decoding"])
def test_fork_during_a_call_raises_decoding_error_in_the_child(results, activity):
    call_outcome, count_outcome = results[f"fork while {activity}"]
    assert call_outcome == count_outcome
    assert call_outcome.startswith("DecodingError: This process was forked")


def test_model_loads_after_the_main_thread_has_ended(results):
    assert results["after main thread"] == results["expected"][0]


def test_call_running_at_exit_raises_decoding_error(results):
    assert results["running at exit"] == "DecodingError: The interpreter is shutting down."
