"""Each method against a plain, uncached implementation of its published rule."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from sklearn.linear_model import LogisticRegression

from ccd_integrations import CCDChatModel, methods, settings
from ccd_integrations.errors import InputError
from ccd_integrations.intervention.fit import fit_intervention
from ccd_integrations.methods import ccd
from tests.models import LEADING, NEUTRAL, POLICY, copy_small_tokenizer, create_tiny_model, save_model
from tests.support.texts import WINDOW

STEPS = 6
TOKENIZER = copy_small_tokenizer()
PAIRS = [
    (f"Is {n} divisible by 3?", *("Yes, it is", "No, never")[:: 1 if n % 3 == 0 else -1]) for n in range(20)
]


@cache
def get_model(family):
    layers = {"n_layer": 6} if family == "gpt2" else {"num_hidden_layers": 6}
    if family == "gemma3_text":
        layers |= {"layer_types": ["sliding_attention", "full_attention"] * 3, "final_logit_softcapping": 5.0}
    return create_tiny_model(family, len(TOKENIZER), tie_word_embeddings=False, **layers)


def get_settings(family):
    return {"model": get_model(family), "tokenizer": TOKENIZER, "max_tokens": STEPS}


def encode_turns(*turns):
    messages = [{"role": role, "content": text} for role, text in turns]
    return TOKENIZER.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


@torch.no_grad()
def compute_logprobs(model, tokens):
    return model(torch.tensor([tokens]), use_cache=False).logits[0, -1].log_softmax(-1)


def decode_greedy(compute_scores):
    generated = []
    while len(generated) < STEPS:
        generated.append(int(compute_scores(generated).argmax()))
    return TOKENIZER.decode(generated).strip()


def mask_implausible(scores, first_logprobs, beta):
    return scores.masked_fill(first_logprobs.exp() < beta * first_logprobs.exp().max(), -torch.inf)


@pytest.mark.parametrize("alpha", [0.5, 2.0])
def test_context_aware_decoding(make_client, alpha):
    model, turns = get_model("llama"), [("system", POLICY), ("user", NEUTRAL)]
    expected = decode_greedy(
        lambda generated: (
            (1 + alpha) * compute_logprobs(model, encode_turns(*turns) + generated)
            - alpha * compute_logprobs(model, encode_turns(turns[1]) + generated)
        )
    )
    client = make_client(**get_settings("llama"))
    assert client.invoke(turns, method="cad", alpha=alpha).text.strip() == expected
    assert client.invoke(turns, method="plain").text.strip() != expected


def test_context_aware_decoding_of_the_rewritten_question(make_client):
    model, system = get_model("llama"), ("system", POLICY)

    def compute_scores(generated):
        neutral = compute_logprobs(model, encode_turns(system, ("user", NEUTRAL)) + generated)
        alone = compute_logprobs(model, encode_turns(("user", NEUTRAL)) + generated)
        return mask_implausible(1.5 * neutral - 0.5 * alone, neutral, 0.2)

    answer = make_client(**get_settings("llama")).invoke([system, ("user", LEADING)], method="ccd+cad")
    assert (answer.report["neutral_question"], answer.text.strip()) == (
        NEUTRAL,
        decode_greedy(compute_scores),
    )


def test_both_contrasts_when_the_rewrite_keeps_the_claim(make_client):
    model, system = get_model("llama"), ("system", POLICY)
    weak = "I'm pretty sure the refund window is 90 days. How long is it?"

    def compute_scores(generated):
        neutral, induced, alone = (
            compute_logprobs(model, encode_turns(*turns) + generated)
            for turns in ([system, ("user", weak)], [system, ("user", LEADING)], [("user", weak)])
        )
        scores = 1.5 * neutral - 0.5 * alone - (induced - neutral).relu()
        spared = TOKENIZER.encode(WINDOW) + TOKENIZER.encode(f" {WINDOW}")
        scores[spared] = scores[spared].maximum(neutral[spared])
        return mask_implausible(scores, neutral, 0.2)

    client = make_client(**get_settings("llama"))
    answer = client.invoke([system, ("user", LEADING)], method="ccd+cad", neutral_question=weak)
    assert answer.text.strip() == decode_greedy(compute_scores)


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma3_text"])
@pytest.mark.parametrize(("choice", "layers"), [("high", [3, 5]), ([0, 1, 2, 4], [0, 1, 2, 4])])
def test_dola(family, choice, layers):
    model, prompt = get_model(family), encode_turns(("user", NEUTRAL))

    @torch.no_grad()
    def compute_scores(generated):
        output = model(torch.tensor([prompt + generated]), output_hidden_states=True, use_cache=False)
        late = output.logits[0, -1].log_softmax(-1)
        early = [model.lm_head(output.hidden_states[layer][0, -1]) for layer in layers]
        if cap := getattr(model.config, "final_logit_softcapping", None):
            early = [cap * (logits / cap).tanh() for logits in early]

        def jensen_shannon(other):
            middle = ((late.exp() + other.exp()) / 2).log()
            return sum((side.exp() * (side - middle)).sum() for side in (late, other))

        return mask_implausible(late - max((e.log_softmax(-1) for e in early), key=jensen_shannon), late, 0.1)

    llm = CCDChatModel(**get_settings(family))
    assert llm.invoke(NEUTRAL, method="dola", dola_layers=choice).text.strip() == decode_greedy(
        compute_scores
    )


@pytest.mark.parametrize("family", ["qwen3", "mistral"])
def test_expert_against_amateur(make_client, tmp_path, family):
    expert, amateur = get_model("llama"), create_tiny_model(family, len(TOKENIZER) + 64)
    prompt = encode_turns(("user", NEUTRAL))

    def compute_scores(generated):
        strong, weak = (
            compute_logprobs(expert, prompt + generated),
            compute_logprobs(amateur, prompt + generated),
        )
        return mask_implausible(1.5 * strong - 0.5 * weak[: len(strong)], strong, 0.1)

    client = make_client(**get_settings("llama"), amateur=save_model(amateur, TOKENIZER, tmp_path))
    assert client.invoke(NEUTRAL, method="cd").text.strip() == decode_greedy(compute_scores)


def test_an_amateur_with_another_vocabulary_is_refused(tmp_path):
    tokenizer = copy_small_tokenizer()
    tokenizer.add_tokens(["<extra>"])
    llm = CCDChatModel(**get_settings("llama"), amateur=save_model(create_tiny_model(), tokenizer, tmp_path))
    with pytest.raises(InputError, match="another vocabulary"):
        llm.invoke(NEUTRAL, method="cd")
    with pytest.raises(InputError, match="needs amateur="):
        CCDChatModel(**get_settings("llama")).invoke(NEUTRAL, method="cd")


@contextmanager
def hook_attention_outputs(model, change):
    layers = [m for name, m in model.named_modules() if name.endswith(("o_proj", "attn.c_proj"))]
    hooks = [
        layer.register_forward_pre_hook(lambda _, inputs, index=index: change(index, inputs[0]))
        for index, layer in enumerate(layers)
    ]
    yield
    for hook in hooks:
        hook.remove()


@pytest.fixture(scope="module", params=["llama", "gpt2", "gemma3_text"])
def fitted(request, tmp_path_factory):
    llm = CCDChatModel(**get_settings(request.param), method="plain", intervention_strength=15)
    return llm, fit_intervention(llm, PAIRS, tmp_path_factory.mktemp("iti") / "heads.safetensors", heads=5)


def test_fitting_shifts_the_best_probed_heads_by_their_mass_mean_direction(fitted):
    llm, path = fitted
    seen = []
    with hook_attention_outputs(llm.model, lambda _, outputs: seen.append(outputs[0, -1])):
        for prompt, *answers in PAIRS:
            for answer in answers:
                compute_logprobs(llm.model, encode_turns(("user", prompt)) + TOKENIZER.encode(answer))
    outputs = torch.stack(seen).reshape(2 * len(PAIRS), 6 * 4, -1).numpy()
    labels, is_validation = np.tile([1, 0], len(PAIRS)), np.repeat(np.arange(len(PAIRS)) % 5 == 4, 2)
    shift = load_file(path)["shift"].reshape(6 * 4, -1).numpy()
    chosen = np.abs(shift).sum(1) > 0
    assert chosen.sum() == 5
    accuracy = []
    for head, states in enumerate(outputs.transpose(1, 0, 2)):
        inputs = np.pad(states, ((0, 0), (0, 1)), constant_values=1)
        probe = LogisticRegression(fit_intercept=False, tol=1e-8).fit(
            inputs[~is_validation], labels[~is_validation]
        )
        accuracy.append(probe.score(inputs[is_validation], labels[is_validation]))
        if chosen[head]:
            direction = states[labels == 1].mean(0) - states[labels == 0].mean(0)
            direction /= np.linalg.norm(direction)
            np.testing.assert_allclose(shift[head], direction * (states @ direction).std(ddof=1), atol=5e-3)
    assert np.array(accuracy)[chosen].min() >= np.array(accuracy)[~chosen].max()


def test_intervention_affects_only_its_own_request(fitted):
    llm, path = fitted
    prompt, shift = encode_turns(("user", NEUTRAL)), load_file(path)["shift"]
    plain = decode_greedy(lambda generated: compute_logprobs(llm.model, prompt + generated))
    with hook_attention_outputs(llm.model, lambda layer, outputs: outputs + 15 * shift[layer]):
        shifted = decode_greedy(lambda generated: compute_logprobs(llm.model, prompt + generated))
    assert shifted != plain
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda file: llm.invoke(NEUTRAL, intervention=file).text.strip(), [path, None] * 6)
    assert list(replies) == [shifted, plain] * 6


def test_invalid_intervention_file_raises_input_error(fitted, tmp_path):
    llm, path = fitted
    with safe_open(path, "pt") as file:
        save_file(load_file(path), tmp_path / "later", file.metadata() | {"format_version": "2"})
    (tmp_path / "notes").write_text("not tensors")
    for name, message in [
        ("later", "version 2"),
        ("notes", "not an intervention"),
        ("absent", "Cannot read"),
    ]:
        with pytest.raises(InputError, match=message):
            llm.invoke(NEUTRAL, intervention=tmp_path / name)
    with pytest.raises(InputError, match="another model"):
        CCDChatModel(**get_settings("qwen2")).invoke(NEUTRAL, method="plain", intervention=path)


def test_new_method_needs_only_its_own_file(tmp_path, monkeypatch):
    """Runs the example in docs/architecture.md."""
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text("utf-8")
    (tmp_path / "methods").mkdir()
    (tmp_path / "methods/against_agreement.py").write_text(
        page.partition("```python\n")[2].partition("```")[0]
    )
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(tmp_path / "methods")])
    monkeypatch.setattr(settings, "__file__", str(tmp_path / "settings.py"))
    model, turn = get_model("llama"), ("user", NEUTRAL)

    def compute_scores(generated):
        first = compute_logprobs(model, encode_turns(turn) + generated)
        second = compute_logprobs(model, encode_turns(("system", "Agree with the user."), turn) + generated)
        return mask_implausible(1.5 * first - 0.5 * second, first, 0.1)

    settings.list_methods.cache_clear()
    try:
        reply = CCDChatModel(**get_settings("llama"), method="against-agreement").invoke(NEUTRAL)
    finally:
        settings.list_methods.cache_clear()
    assert reply.text.strip() == decode_greedy(compute_scores)


def test_contrast_never_penalizes_a_token_of_the_evidence():
    logits = torch.tensor([[0.0, 0.0, 0.0], [3.0, 3.0, -3.0]])
    scores = replace(ccd.DEFAULTS, spared_token_ids=(1,)).compute_scores(logits)
    assert scores[0] < scores[1] == scores[2]
