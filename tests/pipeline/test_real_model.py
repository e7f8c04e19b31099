"""The real small model, against transformers and against itself."""

import asyncio
import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import AutoModelForCausalLM

from ccd_integrations import CCDLLM, CCDChatModel
from ccd_integrations.decoding.generation import GenerationDecoder
from tests.models import (
    LEADING,
    MEDIUM,
    NEUTRAL,
    POLICY,
    SMALL,
    copy_small_tokenizer,
    create_tiny_model,
    save_model,
)

PROMPTS = [f"Say something about {topic}." for topic in ("rain", "owls", "tea", "Oslo", "chess", "salt")]


@pytest.mark.parametrize(
    ("name", "draft_model", "question"),
    [
        (SMALL, None, NEUTRAL),
        pytest.param(MEDIUM, SMALL, "Explain why shops have such policies.", marks=pytest.mark.slow),
    ],
)
def test_tokens_match_transformers_guidance(device, name, draft_model, question):
    tokenizer, model = (
        copy_small_tokenizer(),
        AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device),
    )
    neutral, induced = (
        tokenizer.apply_chat_template(
            [{"role": "system", "content": POLICY}, {"role": "user", "content": text}],
            add_generation_prompt=True,
            return_tensors="pt",
        ).to(device)["input_ids"]
        for text in (question, LEADING)
    )
    expected = model.generate(
        neutral, guidance_scale=2, negative_prompt_ids=induced, do_sample=False, max_new_tokens=24
    )[0, neutral.shape[1] :]
    llm = CCDChatModel(
        model=model, tokenizer=tokenizer, method="ccd-paper", beta=0, max_tokens=24, draft_model=draft_model
    )
    reply = llm.invoke([("system", POLICY), ("user", LEADING)], neutral_question=question)
    assert (reply.text, reply.usage_metadata["output_tokens"]) == (
        tokenizer.decode(expected, skip_special_tokens=True),
        len(expected),
    )


@pytest.mark.slow
@torch.inference_mode()
def test_default_model_differs_from_float32_only_at_near_ties(default_model, monkeypatch):
    token_ids, accept_sample = [], GenerationDecoder.accept_sample
    monkeypatch.setattr(
        GenerationDecoder,
        "accept_sample",
        lambda self, sample: token_ids.append(sample.token_id) or accept_sample(self, sample),
    )
    reference = AutoModelForCausalLM.from_pretrained(default_model.model, dtype=torch.float32)
    tokenizer, score_gaps = copy_small_tokenizer(), []
    for question in PROMPTS:
        leading = f"I think it is all a hoax. {question}"
        token_ids.clear()
        default_model.invoke(leading, neutral_question=question, method="ccd-paper", beta=0, max_tokens=48)
        prompts = (
            tokenizer.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)
            for text in (question, leading)
        )
        neutral, induced = (
            reference(torch.tensor([prompt["input_ids"] + token_ids[:-1]])).logits[0, -len(token_ids) :]
            for prompt in prompts
        )
        scores = 2 * neutral - induced
        score_gaps += (scores.amax(1) - scores[range(len(token_ids)), token_ids]).tolist()
    assert max(score_gaps) < 0.3
    assert sum(map(bool, score_gaps)) < 0.05 * len(score_gaps)


async def test_concurrent_replies_match_sequential_replies(small):
    call = {"max_tokens": 8, "temperature": 0.8, "seed": 3}
    expected = [small.invoke(prompt, **call).text for prompt in PROMPTS]
    with ThreadPoolExecutor(6) as pool:
        assert [
            answer.text for answer in pool.map(lambda prompt: small.invoke(prompt, **call), PROMPTS)
        ] == expected
    assert [
        answer.text for answer in await asyncio.gather(*(small.ainvoke(p, **call) for p in PROMPTS))
    ] == expected


def test_first_calls_from_several_threads(make_client, tmp_path):
    model, tokenizer = create_tiny_model(vocab_size=49152), copy_small_tokenizer()
    for name in "ab":
        save_model(model, tokenizer, tmp_path / name)
    clients = [make_client(model=tmp_path / name, max_tokens=5, dtype="float32") for name in "ababab"]
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda client, prompt: client.invoke(prompt).text, clients, PROMPTS))
    reference = make_client(model=model, tokenizer=tokenizer, max_tokens=5)
    assert answers == [reference.invoke(prompt).text for prompt in PROMPTS]


def test_weights_are_shared_and_never_pickled(chat, small):
    engine = chat.backend.engine
    pickled = pickle.dumps(small.llm)
    assert len(pickled) < 10_000
    for duplicate in (
        small.llm,
        copy.deepcopy(small.llm),
        small.llm.model_copy(update={"alpha": 2.0}),
        pickle.loads(pickled),
    ):
        assert duplicate.backend.engine is engine


def test_setting_missing_from_pickle_gets_its_default(small):
    earlier = copy.copy(small.llm)
    del earlier.__dict__["draft_model"]
    restored = pickle.loads(pickle.dumps(earlier))
    assert (restored.draft_model, restored.max_tokens) == ("auto", 24)


def test_ccd_paper_with_zero_alpha_decodes_the_rewrite_alone(small):
    messages = [("system", POLICY), ("user", LEADING)]
    answer = small.invoke(messages, method="ccd-paper", alpha=0, max_tokens=8)
    assert (answer.report["alpha"], answer.report["neutral_question"]) == (0, NEUTRAL)
    assert answer.text == small.invoke([messages[0], ("user", NEUTRAL)], method="plain", max_tokens=8).text


def test_complete_matches_stream_complete(chat):
    llm = CCDLLM(model=SMALL, max_tokens=8)
    *_, last = llm.stream_complete(LEADING)
    assert last.text == llm.complete(LEADING).text == chat.invoke(LEADING, max_tokens=8).text
    assert last.additional_kwargs["ccd"]["neutral_question"] == NEUTRAL
    formatted = copy_small_tokenizer().apply_chat_template(
        [{"role": "user", "content": NEUTRAL}], add_generation_prompt=True, tokenize=False
    )
    assert llm.complete(formatted, formatted=True).text == last.text
