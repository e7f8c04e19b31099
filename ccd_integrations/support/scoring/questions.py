"""Asks the sources about a statement's details and compares the answers, as in QAGS (Wang et al., 2020)."""

from collections.abc import Sequence
from statistics import fmean

from ccd_integrations.chat.messages import Message
from ccd_integrations.evidence.lexical import extract_search_keys
from ccd_integrations.premises.opening import GenerateLine, open_question
from ccd_integrations.support.scoring.base import (
    LanguageModel,
    ScorerInput,
    ScorerOutput,
    build_grounded_prompt,
    normalize_score,
)
from ccd_integrations.text.numbers import extract_numbers
from ccd_integrations.text.words import split_around, split_words

_MAX_QUESTIONS = 2
_THRESHOLD = 0.75


def score_question_answering(inputs: ScorerInput, model: LanguageModel) -> list[ScorerOutput]:
    def generate_line(prompt: Sequence[Message]) -> str:
        return model.generate_texts([prompt], max_tokens=24)[0].strip().partition("\n")[0]

    outputs = []
    for sentence, statement in zip(inputs.sentences, inputs.statements, strict=True):
        details = _select_details(sentence.text)
        clause = statement.rstrip(".。")
        is_bare_reply = inputs.question is not None and statement != sentence.text
        questions = [
            inputs.user_message
            if is_bare_reply
            else Message("user", _ask_for_detail(clause, detail, generate_line))
            for detail in details
        ]
        prompts = [
            build_grounded_prompt(question, statement, inputs.sources, model) for question in questions
        ]
        answers = model.generate_texts(prompts, max_tokens=24)
        outputs.append(normalize_score(fmean(map(_is_recalled, details, answers, strict=True)), _THRESHOLD))
    return outputs


def _ask_for_detail(statement: str, detail: str, generate_line: GenerateLine) -> str:
    before, after = split_around(statement, detail)
    return open_question(before, detail, after, generate_line) or f"{before}___{after}?"


def _select_details(statement: str) -> list[str]:
    """Rank numbers first, then capitalized words, then the longest words."""
    words = [word for word in split_words(statement) if any(map(str.isalnum, word[0]))]
    words.sort(key=lambda w: (bool(extract_numbers(w[0])), w.start() > 0 and w[0][0].isupper(), len(w[0])))
    return list(dict.fromkeys(word[0] for word in reversed(words)))[:_MAX_QUESTIONS]


def _is_recalled(detail: str, answer: str) -> bool:
    """Use recall instead of the paper's F1, since a chat model answers in a whole sentence."""
    if extract_numbers(detail):
        return extract_numbers(detail) <= extract_numbers(answer)
    return extract_search_keys(detail) <= extract_search_keys(answer)
