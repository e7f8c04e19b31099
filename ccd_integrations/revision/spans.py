"""Span-level refinement: regenerates only the sentences of a draft that its sources do not support."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from ccd_integrations.chat.messages import Message, splice_text
from ccd_integrations.evidence.lexical import compute_word_recall, extract_search_keys
from ccd_integrations.evidence.sources import Sources
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.support.checker import SupportChecker
from ccd_integrations.support.findings import Finding
from ccd_integrations.text.documents import Document
from ccd_integrations.text.sentences import split_sentences
from ccd_integrations.text.words import split_words

_EVIDENCE_SENTENCE_COUNT = 2
_MIN_EVIDENCE_RELEVANCE = 0.3  # below this, a replacement would change the subject
_MASK = "___"
_CODE_BLOCK = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_PROMPT = "Evidence: {evidence}\nQuestion: {question}\nSentence: {sentence}"
_FEW_SHOT_MESSAGES = (
    Message("system", "Complete the sentence from the evidence. Omit what the evidence does not say."),
    Message(
        "user",
        _PROMPT.format(
            evidence="The bakery opened in 1998. It sells rye bread.",
            question="When did the bakery open?",
            sentence="The bakery opened in ___.",
        ),
    ),
    Message("assistant", "The bakery opened in 1998."),
    Message(
        "user",
        _PROMPT.format(
            evidence="The ship sank in a storm. Two divers found the wreck off Malta.",
            question="Who found the wreck?",
            sentence="___ found the wreck, ___ in a ___.",
        ),
    ),
    Message("assistant", "Two divers found the wreck."),
)


def refine_spans(
    draft: str,
    documents: Sequence[Document],
    question: str,
    generate_text: Callable[[Sequence[Message]], str],
    options: LoadOptions,
) -> tuple[str, list[dict[str, Any]]]:
    """Return the revised draft, and a record of each unsupported span."""
    if not (documents and split_sentences(draft)):
        return draft, []
    checker = SupportChecker(device=options.device, model_kwargs=options.model_kwargs)
    findings = checker.check(draft, documents, question).findings
    sources = Sources(documents, options, f"{question} {draft}")

    def regenerate_sentence(finding: Finding) -> str | None:
        sentence = finding.sentence
        matches = sources.search(f"{question} {sentence}")[:_EVIDENCE_SENTENCE_COUNT]
        if not matches or matches[0].relevance < _MIN_EVIDENCE_RELEVANCE:
            return None
        evidence = sources.join_sentences(match.sentence for match in matches)
        masked = _mask_words(finding, f"{question} {evidence}")
        prompt = _PROMPT.format(evidence=evidence, question=question, sentence=masked)
        candidates = split_sentences(generate_text([*_FEW_SHOT_MESSAGES, Message("user", prompt)]))
        if not (candidates and checker.check(text := candidates[0].text, documents, question)):
            return None
        # Without a terminator, the replacement would run into the next sentence.
        return text + sentence[-1] if text[-1].isalnum() and sentence[-1] in ".。" else text

    code_blocks = [range(*match.span()) for match in _CODE_BLOCK.finditer(draft)]
    stated = [finding.sentence for finding in findings if finding.label == "supported"]
    replacements: dict[Finding, str | None] = {}
    for finding in findings:
        if finding.label == "supported" or any(finding.start in block for block in code_blocks):
            continue
        replacement = regenerate_sentence(finding)
        if replacement and any(compute_word_recall(replacement, text) == 1 for text in stated):
            replacement = ""  # the evidence adds nothing, so the span is deleted
        stated += [replacement] if replacement else []
        replacements[finding] = replacement
    spans = [
        {"start": each.start, "end": each.end, "label": each.label, "replacement": replacement}
        for each, replacement in replacements.items()
    ]
    return _apply_replacements(draft, findings, replacements), spans


def _mask_words(finding: Finding, context: str) -> str:
    """Mask the words that `context` lacks, or else the unsupported spans: a small model would copy errors."""
    sentence, known_keys = finding.sentence, extract_search_keys(context)
    masks = {
        word.span(): _MASK for word in split_words(sentence) if extract_search_keys(word[0]) - known_keys
    } or {(start - finding.start, end - finding.start): _MASK for start, end in finding.spans}
    return re.sub(rf"{_MASK}(?:\s*{_MASK})+", _MASK, splice_text(sentence, masks))


def _apply_replacements(
    draft: str, findings: Sequence[Finding], replacements: dict[Finding, str | None]
) -> str:
    """A deleted sentence takes the whitespace and list marker before it along, or after it if it is first."""
    parts, previous_end = list[str](), 0
    for finding in findings:
        if (replacement := replacements.get(finding)) != "":
            separator = draft[previous_end : finding.start] if parts else draft[: findings[0].start]
            parts += [separator, replacement or finding.sentence]
        previous_end = finding.end
    return "".join([*parts, draft[previous_end:]])
