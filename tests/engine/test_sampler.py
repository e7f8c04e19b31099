from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ccd_integrations.engine.logits_processor import NO_CONTRAST
from ccd_integrations.engine.sampler import SamplingParams, SamplingRequest, sample_tokens
from ccd_integrations.engine.sequence import Sequence
from ccd_integrations.methods import ccd, ccd_paper, dola

NEUTRAL, INDUCED = [0.6, 0.3, 0.1], [0.8, 0.199, 0.001]
LOGITS = torch.tensor([NEUTRAL, INDUCED]).log()
SEQUENCE = Sequence([[0]])
PENALIZE = replace(ccd.DEFAULTS, alpha=1.0, beta=0.0)


def test_published_formula_and_plausibility_cut():
    assert ccd_paper.DEFAULTS.compute_scores(LOGITS).exp().tolist() == pytest.approx(
        [0.36 / 0.8, 0.09 / 0.199, 0.0]
    )


def test_default_contrast_promotes_no_token():
    assert PENALIZE.compute_scores(LOGITS).exp().tolist() == pytest.approx([0.45, 0.3, 0.1])


def test_plausibility_cut_applies_after_the_grammar():
    scores = replace(ccd_paper.DEFAULTS, beta=0.9).compute_scores(LOGITS, torch.tensor([False, False, True]))
    assert scores.isfinite().tolist() == [False, False, True]


@pytest.mark.parametrize("processor", [replace(ccd_paper.DEFAULTS, beta=0.0), PENALIZE])
def test_tokens_with_zero_probability_stay_masked(processor):
    assert processor.compute_scores(torch.tensor([[0.0, -torch.inf]] * 2)).tolist() == [0.0, -torch.inf]


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, NEUTRAL),
        ({"top_k": 2}, [2 / 3, 1 / 3, 0]),
        ({"top_p": 0.5}, [1, 0, 0]),
        ({"temperature": 0.5}, [36 / 46, 9 / 46, 1 / 46]),
    ],
)
def test_samples_follow_the_distribution(params, expected, device):
    params = SamplingParams(**{"temperature": 1} | params)
    requests = [SamplingRequest(SEQUENCE, params=params, quantile=index / 1000) for index in range(1000)]
    token_ids = [sample.token_id for sample in sample_tokens(requests, [LOGITS.to(device)] * 1000)]
    assert [token_ids.count(token_id) / 1000 for token_id in range(3)] == pytest.approx(expected, abs=0.002)


def test_repetition_penalty_covers_the_prompt():
    request = SamplingRequest(SEQUENCE, params=SamplingParams(repetition_penalty=3))
    assert sample_tokens([request], [LOGITS])[0].token_id == 1


REQUESTS = st.builds(
    SamplingRequest,
    st.lists(st.integers(0, 7), min_size=1, max_size=3).map(lambda prompt: Sequence([prompt])),
    st.sampled_from([NO_CONTRAST, PENALIZE, ccd_paper.DEFAULTS, dola.DEFAULTS]),
    st.sampled_from([SamplingParams(), SamplingParams(1.5, 0.7, 3, 0.9)]),
    allowed=st.sampled_from([None, torch.arange(8) % 2 == 0]),
    quantile=st.floats(0, 0.999),
    token_id=st.sampled_from([None, 2]),
    num_top_logprobs=st.sampled_from([None, 0, 2]),
)


@given(requests=st.lists(REQUESTS, min_size=1, max_size=6))
def test_batched_samples_equal_single_ones(device, requests):
    requests = requests * 2  # so that every group has several rows
    logits = list(torch.randn(len(requests), 2, 8, generator=torch.Generator().manual_seed(0)).to(device))
    for request, rows, sample in zip(requests, logits, sample_tokens(requests, logits), strict=True):
        (expected,) = sample_tokens([request], [rows])
        assert (sample.token_id, sample.logprob) == (
            expected.token_id,
            pytest.approx(expected.logprob, abs=1e-5),
        )
        assert dict(sample.top_logprobs) == pytest.approx(dict(expected.top_logprobs), abs=1e-5)
