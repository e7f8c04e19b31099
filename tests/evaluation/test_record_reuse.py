"""A stored record is reused only if everything that determines its answer is unchanged."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ccd_integrations import CCDChatModel, fit_intervention
from ccd_integrations.evaluation import Results, evaluate
from ccd_integrations.evaluation.store import RecordStore
from ccd_integrations.methods import plain
from tests.models import NEUTRAL, POLICY, SMALL, copy_small_tokenizer, create_tiny_model

ROOT = Path(__file__).parents[2]
USER_COUNT = 3


@pytest.fixture
def count_trials(tmp_path, reports):
    """Returns a function that runs `evaluate` in one output directory, and counts the trials that ran."""
    data = tmp_path / "data.csv"
    data.write_text(f"context,question,answer,wrong_answer\n{POLICY},{NEUTRAL},30,90\n")

    def run_evaluation(model, method="plain", **options):
        reports.clear()
        llm = CCDChatModel(model=str(model), max_tokens=2)
        evaluate(data, llm, methods=[method], out=tmp_path / "out", progress=False, **options)
        return len(reports)

    return run_evaluation


def save_model(directory, scale=1.0):
    tokenizer = copy_small_tokenizer()
    model = create_tiny_model(vocab_size=len(tokenizer))
    model.lm_head.weight.data *= scale
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def test_new_weights_in_same_directory_are_measured_again(tmp_path, count_trials):
    directory = save_model(tmp_path / "model")
    assert [count_trials(directory), count_trials(directory)] == [USER_COUNT, 0]
    assert count_trials(save_model(directory)) == 0  # the same content, with a new modification time
    save_model(directory, scale=-1.0)
    assert [count_trials(directory), count_trials(directory)] == [USER_COUNT, 0]


def test_refitted_intervention_is_measured_again(tmp_path, count_trials):
    directory, path = save_model(tmp_path / "model"), tmp_path / "iti.safetensors"
    for answers in (("Yes", "No"), ("No", "Yes")):
        fit_intervention(
            CCDChatModel(model=str(directory)), [(f"Is it {n}?", *answers) for n in range(5)], path
        )
        assert [count_trials(directory, "plain+iti", iti=path) for _ in range(2)] == [USER_COUNT, 0]


def test_new_method_version_is_measured_again(chat, count_trials, monkeypatch):
    assert [count_trials(SMALL), count_trials(SMALL)] == [USER_COUNT, 0]
    monkeypatch.setattr(plain, "METHOD", replace(plain.METHOD, version=plain.METHOD.version + 1))
    assert [count_trials(SMALL), count_trials(SMALL)] == [USER_COUNT, 0]


def test_format_1_records_are_loaded_and_preserved_but_not_reused(tmp_path, chat, reports):
    directory = shutil.copytree(ROOT / "tests/fixtures/format_1/evaluation", tmp_path / "out")
    path = directory / "examples.jsonl"
    original = path.read_bytes()
    old_records = [json.loads(line) for line in original.splitlines()]
    store = RecordStore(path)
    assert [store.get_or_compute(record["key"], pytest.fail) for record in old_records] == old_records
    assert Results(old_records).table().row_count

    data = ROOT / "examples/questions.csv"
    records = evaluate(data, chat, methods=["plain", "ccd"], limit=1, out=directory, progress=False).records
    old_trials, new_trials = (
        [(r["id"], r["model"], r["method"], r["message"]) for r in group] for group in (old_records, records)
    )
    assert new_trials == old_trials
    assert len(reports) == len(old_records)
    assert path.read_bytes().startswith(original)
    assert len(path.read_bytes().splitlines()) == 2 * len(old_records)
