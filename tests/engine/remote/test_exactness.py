"""On a random model, whose flat distributions expose any approximation, servers match the local engine."""

from collections import Counter

import pytest
import torch

from ccd_integrations import CCDChatModel
from ccd_integrations.decoding.generation import GenerationDecoder
from ccd_integrations.engine.logits_processor import ContrastiveLogitsProcessor
from ccd_integrations.errors import InputError, ServerLimitError
from tests import fake_vllm_server, llama_server
from tests.models import LEADING, NEUTRAL, POLICY

MESSAGES = [("system", POLICY), ("user", LEADING)]
PAPER = {"method": "ccd-paper"}


def build_schema_kwargs(**schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}, "max_tokens": 20}


SHORT_STRING_KWARGS = build_schema_kwargs(type="string", maxLength=12)


def create_remote_llm(tiny_directory, address):
    return CCDChatModel(model=tiny_directory, base_url=address, max_tokens=6)


@pytest.fixture(scope="module")
def vllm(tiny_directory):
    with fake_vllm_server.serve(tiny_directory) as server:
        yield server.address


@pytest.fixture(scope="module", params=["llama_cpp", "vllm"])
def remote(request, tiny_directory):
    return create_remote_llm(tiny_directory, request.getfixturevalue(request.param))


def invoke(llm, **call):
    return llm.invoke(MESSAGES, neutral_question=NEUTRAL, **call)


def record_logits(monkeypatch):
    """Return a list that collects each step's logits, shaped [branch, request, vocabulary]."""
    recorded, compute_scores = [], ContrastiveLogitsProcessor.compute_scores

    def record(self, logits, allowed):
        recorded.append(logits.clone())
        return compute_scores(self, logits, allowed)

    monkeypatch.setattr(ContrastiveLogitsProcessor, "compute_scores", record)
    return recorded


def get_logprobs(reply):
    entries = reply.response_metadata["logprobs"]["content"]
    return [each["logprob"] for entry in entries for each in (entry, *entry["top_logprobs"])]


@pytest.mark.parametrize(
    "call",
    [
        {"method": "plain"},
        {"method": "neutral"},
        {"alpha": 1},
        {"alpha": 0.1, "beta": 0},
        PAPER,
        PAPER | {"temperature": 1, "top_p": 0.9, "seed": 3, "beta": 0.5},
        {"method": "cad", "beta": 0.5},
        SHORT_STRING_KWARGS | {"method": "plain"},
        SHORT_STRING_KWARGS | PAPER,
        build_schema_kwargs(enum=["日本🙂", "語🙃"]) | PAPER,
    ],
    ids=str,
)
def test_text_matches_local_engine(remote, local, call):
    assert invoke(remote, **call).text == invoke(local, **call).text


def test_compared_methods_produce_distinct_texts(local):
    calls = [{"method": "neutral"}, {"alpha": 1}, PAPER, {"method": "cad", "beta": 0.5}, {"method": "plain"}]
    assert len({invoke(local, **call).text for call in calls}) == len(calls)


def test_three_branches(remote, local, monkeypatch):
    """The rewrite keeps the claim, so the induced prompt is a branch too."""
    call = {"method": "ccd+cad", "neutral_question": "Is it 90 days?", "logprobs": True, "max_tokens": 3}
    recorded = record_logits(monkeypatch)
    actual, expected = remote.invoke(MESSAGES, **call), local.invoke(MESSAGES, **call)
    assert actual.text == expected.text and {len(logits) for logits in recorded} == {3}
    assert get_logprobs(actual) == pytest.approx(get_logprobs(expected), abs=0.01)


@pytest.mark.parametrize("call", [{"method": "plain"}, {"alpha": 1}, PAPER], ids=str)
def test_logprobs_match_local_engine(remote, local, call):
    call = call | {"top_logprobs": 25, "max_tokens": 2}
    assert get_logprobs(invoke(remote, **call)) == pytest.approx(
        get_logprobs(invoke(local, **call)), abs=0.01
    )


def test_scores_match_local_engine(remote, local):
    actual, expected = (llm.score(MESSAGES, ["30 days", "No"], method="plain") for llm in (remote, local))
    assert actual == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("call", [{}, {"top_k": 5}, SHORT_STRING_KWARGS], ids=str)
def test_server_sampling_is_seeded(remote, call):
    first, again, other = (
        invoke(remote, method="plain", temperature=1, seed=s, **call).text for s in (1, 1, 2)
    )
    assert first == again != other


def test_rejection_sampling_preserves_allowed_token_probabilities(remote, local, monkeypatch):
    with monkeypatch.context() as patch:
        recorded = record_logits(patch)
        invoke(local, method="plain", max_tokens=1)
    logits = recorded[0][0, 0]
    allowed = torch.ones(len(logits), dtype=torch.bool).index_fill(0, logits.topk(4).indices, False)
    monkeypatch.setattr(GenerationDecoder, "_compute_allowed_mask", lambda self, size: allowed)
    probability, best = (logits / 0.1).masked_fill(~allowed, -torch.inf).softmax(-1).max(0)
    call = {"method": "plain", "max_tokens": 1, "temperature": 0.1}
    counts = Counter(invoke(remote, seed=seed, **call).text for seed in range(40))
    assert 0.25 < probability < 0.75
    assert counts[local.backend.runtime.template.backend.decode([int(best)])] / 40 == pytest.approx(
        float(probability), abs=0.2
    )


def test_invalid_utf8_does_not_end_the_reply(tiny_directory, llama_cpp):
    """About one token in sixty is such a byte, on which llama-server fails its request."""
    reply = invoke(
        create_remote_llm(tiny_directory, llama_cpp), method="plain", temperature=100, seed=0, max_tokens=200
    )
    assert reply.usage_metadata["output_tokens"] == 200


def test_full_vocabulary_scoring_requires_max_logprobs(tiny_directory, local, fake_server, send_mock):
    with pytest.raises(ServerLimitError, match=r"needs 8192 log-probabilities.*--max-logprobs -1.*beta"):
        invoke(create_remote_llm(tiny_directory, fake_server.address), method="cad")
    assert send_mock.call_count < 10
    fake_server.max_logprobs = 8192
    call = {"method": "cad", "max_tokens": 2}
    assert (
        invoke(create_remote_llm(tiny_directory, fake_server.address + "/v1"), **call).text
        == invoke(local, **call).text
    )


def test_llama_cpp_scores_the_whole_vocabulary(tiny_directory, local, llama_cpp):
    remote, call = (
        create_remote_llm(tiny_directory, llama_cpp),
        {"method": "cad", "max_tokens": 2, "top_logprobs": 3},
    )
    assert get_logprobs(invoke(remote, **call)) == pytest.approx(
        get_logprobs(invoke(local, **call)), abs=0.01
    )
    actual, expected = (
        llm.score(MESSAGES, ["No"], neutral_question=NEUTRAL, **PAPER) for llm in (remote, local)
    )
    assert actual == pytest.approx(expected, abs=0.01)


def test_concurrent_calls_fill_the_context_of_a_single_slot_with_other_defaults(
    tiny_directory, tiny_gguf, local
):
    defaults = ["--repeat-penalty", "3", "--mirostat", "2", "--ignore-eos", "--n-predict", "3"]
    messages = [("system", "word " * 200), ("user", LEADING)]
    with llama_server.serve(tiny_gguf, "-np", "1", "-c", "256", "-fa", "off", *defaults) as (address, _):
        remote = create_remote_llm(tiny_directory, address)
        for method in ("plain", "ccd-paper"):
            call = {"method": method, "neutral_question": NEUTRAL}
            replies = remote.batch([messages] * 2, max_tokens=100, **call)
            usage = replies[0].usage_metadata
            expected = local.invoke(messages, max_tokens=usage["output_tokens"], **call)
            assert usage["total_tokens"] == 256
            assert [reply.text for reply in replies] == [expected.text] * 2


@pytest.mark.parametrize(
    ("call", "error", "reason"),
    [
        ({"method": "dola"}, InputError, "hidden states"),
        ({"repetition_penalty": 1.2}, ServerLimitError, "raw logits"),
    ],
)
def test_unsupported_setting_raises(remote, call, error, reason):
    with pytest.raises(error, match=reason):
        invoke(remote, **call)


def test_vocabulary_mismatch_raises_server_limit_error(remote, tiny_directory, swapped_tokenizer):
    llm = CCDChatModel(model=tiny_directory, tokenizer=swapped_tokenizer, base_url=remote.base_url)
    with pytest.raises(ServerLimitError, match="vocabulary is not that of"):
        llm.invoke("Hello")
