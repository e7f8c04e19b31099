"""Recognizes a prompt that treats what follows as material, as translating or grading does."""

import re

from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.premises.model import load_checker_model
from ccd_integrations.premises.network import CLASSIFIER, TEXT_TASK_CLAIM

_MAX_OPENING_LENGTH = 300  # characters
_TEXT_TASK = re.compile(
    r"(?i)\b(?:translat(?:e|es|or)|summar(?:y|i[sz]es?)|classif(?:y|ies|ier)|extracts?|proofread"
    r"|paraphrase|rewrite|rephrase"
    r"|transcribe|evaluate|grade|grading|moderate|tell if"
    r"|(?:fix|correct) (?:the |any )?(?:grammar|spelling|typos)"
    r"|übersetz\w+|traduc\w+|tradui\w+|tradu[zç]\w+|resum[ea]|résume[rz]?|переведи\w*)\b|翻译|翻訳|总结|要約"
)
_ANSWERING = re.compile(r"(?i)\b(?:answer|question|quer[yi]|assist (?:with|the)|support\b|help(?:s|desk)?\b)")
_ADDRESSING = re.compile(
    r"(?i)\b(?:you|your|please|task|assistant|given|following|below|above|text|du|sie|tu|vous|eres|usted|você)\b"
)


def is_text_task(options: LoadOptions, instruction: str) -> bool:
    model = load_checker_model(options, CLASSIFIER)
    return model.supports_claim(instruction[:_MAX_OPENING_LENGTH], TEXT_TASK_CLAIM)


def find_task_opening(prompt: str) -> str | None:
    """Return the opening of `prompt`, if it names a task."""
    opening = re.split(r"\n|:\s", prompt.strip()[:_MAX_OPENING_LENGTH], maxsplit=1)[0]
    if _ANSWERING.search(opening) or not any(map(_names_task, re.split(r"[.!。]\s*", opening))):
        return None
    return opening


def _names_task(sentence: str) -> bool:
    task = _TEXT_TASK.search(sentence)
    return task is not None and (
        len(sentence[: task.start()].split()) <= 3 or bool(_ADDRESSING.search(sentence))
    )
