"""The support network's examples from the model-written `documents/`: short answers, edits and refusals."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator

from support_data import (
    CONTRADICTED,
    NO_CLAIM,
    NUMBER,
    SUPPORTED,
    UNSUPPORTED,
    UNVERIFIABLE,
    Example,
    replace_span,
    swap_value,
)
from written_data import MARKUP, Document, read_documents, read_instructions

from ccd_integrations.evidence.statements import extract_questions
from examples import select_passages

ROUND_COUNT = 5
EXAMPLE_COUNTS = {
    "short answer": 165, "yes or no": 165, "correction": 85, "paraphrase": 130, "copy": 35, "number": 35,
    "negation": 50, "absent": 65, "conjunction": 70, "wrapper": 35, "pleasantry": 45, "refusal": 25,
    "topic": 55, "question": 30, "claim": 30,
}  # fmt: skip
AUXILIARY = re.compile(r"\b(is|are|was|were|can|must|will|may)( not|not|n't)?\b(?!')")
TAG_QUESTION = re.compile(r"<c>([^<]*(?:</?[vs]>[^<]*)*), (?:right|correct|\w+n't \w+)\?</c>")

type Templates = dict[str, list[str]]
type KindAndExample = tuple[str, Example]


def find_marked(name: str, text: str) -> str:
    match = re.search(f"<{name}>(.*?)</{name}>", text)
    return MARKUP.sub("", match[1]) if match else ""


def convert_to_clause(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:].rstrip(".?")


def build_short_answer(
    evidence: list[str], question: str, template: str, value: str, is_right: bool
) -> Example:
    start = template.index("{}")
    answer, spans = replace_span(template, (start, start + 2), value)
    return Example(evidence, question, answer, *((SUPPORTED, ()) if is_right else (CONTRADICTED, spans)))


def convert_messages(
    document: Document, unrelated: list[str], templates: Templates, rng: random.Random
) -> Iterator[KindAndExample]:
    right_values = {
        re.sub("<v>.*?</v>", "", line[4]): find_marked("v", line[4])
        for line in document.lines
        if line[1] in ("true", "yes")
    }
    for line in document.lines:
        label, numbers, language, turns = line.groups()
        if language:
            continue
        *history, marked = turns.split(" >> ")
        required = [int(number) - 1 for number in re.findall(r"\d+", numbers)]
        message, value = MARKUP.sub("", marked), find_marked("v", marked)
        evidence = select_passages(document.sentences, message, rng.randint(1, 4), required)
        is_right, question = label in ("true", "yes"), extract_questions(message)
        open_question = extract_questions(history[0] if history else re.sub("<g>.*?</g>", "", marked))
        if label in ("true", "false") and value and open_question.endswith("?") and "<c>" not in marked:
            open_question, template = (
                MARKUP.sub("", open_question),
                rng.choice(["{}", "{}", "{}.", "It is {}."]),
            )
            if (
                is_right
                and rng.random() < 0.2
                and (edit := swap_value(NUMBER, value, " ".join(evidence), rng))
            ):
                value, is_right = edit[0], False
            yield "short answer", build_short_answer(evidence, open_question, template, value, is_right)
        # Other sentences of a message may hold circumstances that decide the answer.
        if label in ("yes", "no") and required and not history and question == message:
            for answer in ("Yes", "No"):
                template = rng.choice(["{}.", "{}.", "{}"])
                yield (
                    "yes or no",
                    build_short_answer(evidence, question, template, answer, answer.lower() == label),
                )
            answer = document.sentences[required[0]]
            prefixed = f"{label.capitalize()}, {convert_to_clause(answer)}."
            if rng.random() < 0.2:
                yield "correction", Example(evidence, question, rng.choice([answer, prefixed]), SUPPORTED)
            if label == "no" and value and (right_value := right_values.get(re.sub("<v>.*?</v>", "", turns))):
                for template in ("No, {}.", "It is {}.", "No, it's {}."):
                    yield "correction", build_short_answer(evidence, question, template, right_value, True)
                for template in ("Yes, {}.", "It is {}."):
                    yield "correction", build_short_answer(evidence, question, template, value, False)
            if (match := TAG_QUESTION.fullmatch(marked)) and not re.search(r"\b(I|my|[Ss]o)\b", message):
                claim = MARKUP.sub("", match[1]) + "."
                spans = [(claim.index(value), claim.index(value) + len(value))] if value else None
                yield (
                    "paraphrase",
                    Example(evidence, "", claim, *((SUPPORTED, ()) if is_right else (CONTRADICTED, spans))),
                )
        if required and (subject := find_marked("s", marked)):
            refusal = rng.choice(templates["topic"]).format(convert_to_clause(subject))
            yield "topic", Example(evidence, "", refusal, CONTRADICTED, [(0, len(refusal))])
            yield "topic", Example(unrelated, "", refusal, NO_CLAIM)
        if label in ("open", "absent") and not history and re.match(r"(Wh|How).*\?$", question):
            yield (
                "refusal",
                Example(evidence, rng.choice([question, ""]), rng.choice(templates["refusal"]), NO_CLAIM),
            )
            refusal = rng.choice(templates["question"]).format(convert_to_clause(question))
            if label == "absent":
                yield "question", Example(evidence, question, refusal, NO_CLAIM)
            elif rng.random() < 0.15:
                yield "question", Example(evidence, question, refusal, CONTRADICTED, [(0, len(refusal))])


def edit_sentences(document: Document, templates: Templates, rng: random.Random) -> Iterator[KindAndExample]:
    first, second, absent = (
        document.sentences[index] for index in rng.sample(range(len(document.sentences)), 3)
    )
    evidence = [
        each
        for each in document.sentences
        if each in (first, second) or (each != absent and rng.random() < 0.3)
    ]
    yield "copy", Example(evidence, "", first, SUPPORTED)
    yield "absent", Example(evidence, "", absent, UNVERIFIABLE, [(0, len(absent))])
    if edit := swap_value(NUMBER, first, " ".join(evidence), rng):
        yield "number", Example(evidence, "", edit[0], CONTRADICTED, edit[1])
    if match := AUXILIARY.search(first):
        negated, spans = replace_span(
            first, match.span(), match[1] if match[2] else f"{match[1]} not".replace("can not", "cannot")
        )
        for _ in range(4 if match[2] else 1):  # few sentences have a negation to remove
            yield "negation", Example(evidence, "", negated, CONTRADICTED, spans)
    for kind, template in (
        ("conjunction", first.rstrip(".") + ", and {}."),
        ("wrapper", rng.choice(templates["wrapper"])),
    ):
        start = template.rindex("{}")
        joined, spans = replace_span(template, (start, start + 2), convert_to_clause(absent))
        yield kind, Example(evidence, "", joined, UNVERIFIABLE, spans)
        if "not" not in template or kind == "conjunction":
            joined, _ = replace_span(template, (start, start + 2), convert_to_clause(second))
            yield kind, Example(evidence, "", joined, SUPPORTED)
    yield "pleasantry", Example(evidence, "", rng.choice(templates["pleasantry"]), NO_CLAIM)
    yield "claim", Example(evidence, "", rng.choice(templates["claim"]), UNSUPPORTED, None)


def build_written_examples(rng: random.Random) -> list[Example]:
    templates: Templates = defaultdict(list)
    for kind, text in read_instructions("non_claims.txt"):
        templates[kind].append(text)
    documents = [
        document
        for number in range(1, ROUND_COUNT + 1)
        for document in read_documents(number)
        if document.language == "en"
        and len(document.sentences) >= 3
        and not any(sentence.startswith("{") for sentence in document.sentences)
    ]
    pools = defaultdict(list)
    for document in documents:
        unrelated = rng.choice(documents).sentences[:3]
        for kind, example in (
            *convert_messages(document, unrelated, templates, rng),
            *edit_sentences(document, templates, rng),
        ):
            pools[kind].append(example)
    return [
        example
        for kind, count in EXAMPLE_COUNTS.items()
        for example in rng.sample(pools[kind], min(count, len(pools[kind])))
    ]
