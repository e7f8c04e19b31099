"""Drafts save passes of the main model, and change no reply."""

import random
from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ccd_integrations import CCDChatModel
from ccd_integrations.backends import auxiliary
from ccd_integrations.decoding.draft_model import DraftModel
from ccd_integrations.decoding.drafts import DraftProposer
from ccd_integrations.engine.local import device_limits
from ccd_integrations.engine.local.auxiliary import AuxiliaryRunner
from ccd_integrations.engine.local.selection import load_runner
from ccd_integrations.engine.sequence import Sequence
from ccd_integrations.errors import InputError, ModelLoadError
from ccd_integrations.model_loader.options import LoadOptions
from tests.models import (
    LEADING,
    NEUTRAL,
    POLICY,
    copy_small_tokenizer,
    count_passes,
    create_tiny_model,
    save_model,
)

TOKENIZER = copy_small_tokenizer()
TURNS = [("system", POLICY), ("user", LEADING)]
CALL = {"method": "ccd-paper", "neutral_question": NEUTRAL}


def create_proposer(prompt, model=None):
    return DraftProposer(Sequence([prompt]), model)


def count_steps(proposer, reply, batch_size=1):
    """Follows a given reply as the scheduler would, and counts the passes."""
    passes, remaining = 0, list(reply)
    while remaining:
        passes += 1
        for draft in [*proposer.propose(4, batch_size, len(remaining) - 1), None]:
            proposer._sequence.output_token_ids.append(token := remaining.pop(0))
            if token != draft:
                break
    return passes


@cache
def get_low_entropy_model():
    model = create_tiny_model(vocab_size=4096, tie_word_embeddings=False)
    model.lm_head.weight.data *= 64
    return model


@torch.no_grad()
def generate_greedy(prompt, length):
    tokens = list(prompt)
    while len(tokens) < len(prompt) + length:
        tokens.append(int(get_low_entropy_model()(torch.tensor([tokens])).logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def create_model_proposer(prompt, cost=0.1):
    runner = load_runner(get_low_entropy_model(), LoadOptions())
    return create_proposer(prompt, DraftModel(runner, cost, 4096, None)), count_passes(runner)


def sample_token_ids(count, seed=0):
    return random.Random(seed).sample(range(3, 4096), count)


def test_ngram_drafts_continue_a_repeated_passage():
    assert create_proposer([1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3]).propose(3, 1, 9) == [4, 5, 6]
    assert create_proposer([1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3]).propose(3, 1, 2) == [4, 5]
    assert create_proposer([1, 2, 3]).propose(3, 1, 9) == []


@given(st.lists(st.lists(st.integers(3, 5), min_size=1, max_size=8), min_size=1, max_size=5))
@torch.inference_mode()
def test_auxiliary_runner_logits_match_uncached_forward(sequences):
    model = create_tiny_model()
    auxiliary_runner = AuxiliaryRunner(load_runner(model, LoadOptions()))
    for sequence in sequences:
        expected = model(torch.tensor([sequence])).logits[0, -1]
        torch.testing.assert_close(auxiliary_runner.compute_logits(sequence), expected, atol=2e-3, rtol=1e-3)


def test_accurate_draft_model_fills_every_step():
    prompt = sample_token_ids(20)
    reply = generate_greedy(prompt, 41)
    assert count_steps(create_proposer(prompt), reply) > 35
    assert count_steps(create_model_proposer(prompt)[0], reply) == 1 + 40 // 5


def test_inaccurate_draft_model_is_rarely_run():
    proposer, draft_passes = create_model_proposer(sample_token_ids(20), cost=0.4)
    count_steps(proposer, sample_token_ids(400, seed=1))
    assert 0 < len(draft_passes) < 200


def test_draft_model_is_skipped_for_the_first_token():
    proposer, draft_passes = create_model_proposer(sample_token_ids(20))
    proposer.propose(4, 1, 9)
    assert not draft_passes
    proposer._sequence.output_token_ids.append(7)
    proposer.propose(4, 1, 9)
    assert draft_passes


def test_draft_prefill_is_deferred_for_short_or_copied_replies():
    prompt = sample_token_ids(600)
    for reply, expected_passes in (
        (prompt[100:160], []),
        (sample_token_ids(4, seed=1), []),
        (sample_token_ids(30, seed=1), [128]),
    ):
        proposer, draft_passes = create_model_proposer(prompt, cost=0.25)
        count_steps(proposer, reply)
        assert draft_passes[:1] == expected_passes


def test_draft_model_is_skipped_at_large_batch_size():
    proposer, draft_passes = create_model_proposer(sample_token_ids(20))
    count_steps(proposer, sample_token_ids(30, seed=1), batch_size=8)
    assert draft_passes == []


def test_reply_may_exceed_the_draft_models_context_window():
    runner = load_runner(create_tiny_model("gpt2", 4096, n_positions=32), LoadOptions())
    draft_passes = count_passes(runner)
    count_steps(
        create_proposer(sample_token_ids(50), DraftModel(runner, 0.01, 4096, 32)),
        sample_token_ids(100, seed=1),
    )
    assert len(draft_passes) > 90


@pytest.fixture
def cheap_draft_model(monkeypatch):
    """A tiny draft model is no cheaper than a tiny main one."""
    monkeypatch.setattr(
        device_limits,
        "estimate_step_cost",
        lambda model, *_: 100 if model.name_or_path.endswith("main") else 1,
    )


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    main = create_tiny_model("llama", len(TOKENIZER), tie_word_embeddings=False)
    main.lm_head.weight.data *= 8
    models = {
        "main": main,
        "copy": main,
        "padded": create_tiny_model("qwen3", len(TOKENIZER) + 2048),
        "unfused": create_tiny_model("gpt2", len(TOKENIZER)),
        "hybrid": create_tiny_model("lfm2", len(TOKENIZER)),
    }
    root = tmp_path_factory.mktemp("drafts")
    return {name: save_model(model, TOKENIZER, root / name) for name, model in models.items()}


@pytest.mark.parametrize("draft", ["copy", "padded", "unfused"])
def test_replies_are_the_same_with_any_draft_model(
    make_client, directories, cheap_draft_model, device, draft
):
    settings = {"model": directories["main"], "max_tokens": 30, "device": device, "dtype": "float32"}
    alone, drafted = (make_client(**settings, draft_model=name) for name in (None, directories[draft]))
    assert alone.llm.backend.runtime is drafted.llm.backend.runtime
    draft_passes = count_passes(drafted.llm.backend.get_draft_model().runner)
    for call in (CALL, {"method": "plain", "temperature": 0.8, "seed": 1, "repetition_penalty": 1.2}):
        assert drafted.invoke(TURNS, **call) == alone.invoke(TURNS, **call)
    assert draft_passes


def test_default_draft_model_is_used_automatically(directories, cheap_draft_model, monkeypatch):
    monkeypatch.setitem(auxiliary._DEFAULT_DRAFT_MODELS, str(directories["main"]), str(directories["copy"]))
    llm = CCDChatModel(model=directories["main"], max_tokens=40, method="plain", device="cpu")
    passes = count_passes(llm.backend.engine.runner)
    llm.invoke("Hello")
    drafted = len(passes)
    llm.model_copy(update={"draft_model": None}).invoke("Hello")
    assert drafted < 0.8 * (len(passes) - drafted)


def test_missing_default_draft_model_logs_one_warning(directories, monkeypatch, caplog, tmp_path):
    monkeypatch.setitem(auxiliary._DEFAULT_DRAFT_MODELS, str(directories["copy"]), str(tmp_path / "missing"))
    llm = CCDChatModel(model=directories["copy"], max_tokens=3, method="plain", device="cpu")
    assert [llm.invoke("Hello").usage_metadata["output_tokens"] for _ in range(2)] == [3, 3]
    assert caplog.text.count("Decoding without a draft model") == 1


def test_incompatible_draft_model_is_refused(directories, tmp_path):
    tokenizer = copy_small_tokenizer()
    tokenizer.add_tokens(["<extra>"])
    for name, error, message in (
        (tmp_path / "missing", ModelLoadError, "no such directory"),
        (save_model(create_tiny_model(), tokenizer, tmp_path / "other"), InputError, "another vocabulary"),
        (directories["hybrid"], InputError, "attention in every layer"),
    ):
        with pytest.raises(error, match=message):
            CCDChatModel(model=directories["main"], draft_model=name, method="plain").invoke("Hello")
