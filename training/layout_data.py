"""Fills the prompt templates in `layouts/`, and composed ones, with training messages and documents."""

import random
import re
import textwrap
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from layout_grammar import Template, TemplateGrammar
from public_data import read_rows
from written_data import DIRECTORY, MARKUP, read_documents

from ccd_integrations.premises.locator import Role
from examples import ROUNDS

SLOT = re.compile(r"\$(question|other_question|document|passage|sentence|material|message)(?![a-z])")
KIND_WEIGHTS = {"written": 30, "question": 32, "task": 17, "chat": 17, "documents": 4}


@dataclass(frozen=True)
class LabelledText:
    text: str
    roles: bytes
    """The `Role` of each character."""


@dataclass(frozen=True)
class Prompt:
    system: LabelledText
    user: LabelledText
    is_task: bool


def read_templates(pattern: str) -> list[Template]:
    templates = []
    for path in sorted((DIRECTORY / "layouts").glob(pattern)):
        for block in re.split(r"(?m)^@@ ", path.read_text("utf-8"))[1:]:
            language, _, body = block.partition("\n")
            system, _, user = body.removeprefix("@system\n").rpartition("@user\n")
            templates.append(
                Template(language.strip(), system.strip(), user.strip(), "$question" not in user)
            )
    return templates


class PromptSampler:
    def __init__(self, public_directory: Path, rng: random.Random) -> None:
        self.rng, self.templates = rng, read_templates("*.txt")
        self.turn_wrappers = read_templates("wrappers/turns.txt")
        self.document_wrappers = read_templates("wrappers/documents.txt")
        self.messages, self.documents = (
            defaultdict[str, list[str]](list),
            defaultdict[str, list[list[str]]](list),
        )
        for number in sorted({each.number for each in ROUNDS.values()}):
            for document in read_documents(number):
                if document.sentences:
                    self.documents[document.language].append(document.sentences)
                for line in document.lines:
                    message = MARKUP.sub("", line[4].split(" >> ")[-1]).replace("\\n", "\n")
                    self.messages[line[3] or document.language].append(message)
        rows = [
            row
            for name in ("squad2", "boolq")
            for row in read_rows(public_directory / f"train_{name}.jsonl", rng)
        ]
        self.paragraphs = [row["context"] for row in rows]
        self.messages["en"] += [row["question"].strip() for row in rows[::3]]
        self.quotations = [each.user for each in self.document_wrappers if "$other_question" in each.user]
        sentences = [each[0] for documents in self.documents.values() for each in documents]
        words = sorted({word.capitalize() for word in re.findall(r"\b[^\W\d_]{3,10}\b", " ".join(sentences))})
        self.grammar = TemplateGrammar(rng, words)

    def sample_prompt(self) -> Prompt:
        rng = self.rng
        [kind] = rng.choices(list(KIND_WEIGHTS), list(KIND_WEIGHTS.values()))
        template = rng.choice(self.templates) if kind == "written" else self.grammar.compose_template(kind)
        language = template.language if rng.random() < 0.8 else rng.choice(list(self.messages))
        turn = self.sample_turn(language, wrapper_rate=0.25 if kind == "chat" else 0.06)
        if template.is_task and rng.random() < 0.35:
            turn = ""  # the material is a document
        system = template.system
        if kind == "written" and not system and rng.random() < 0.1:
            system = self.grammar.sample_phrase("neutral" if template.is_task else "persona")
        return Prompt(
            self.fill_slots(system, language, turn),
            self.fill_slots(template.user, language, turn),
            template.is_task,
        )

    def fill_slots(self, template: str, language: str, turn: str = "") -> LabelledText:
        parts = []
        for index, part in enumerate(SLOT.split(template)):
            if index % 2 == 0:
                parts.append((part, Role.INSTRUCTION))
            elif turn and part in ("question", "message", "material"):
                parts.append((turn, Role.USER))
            else:
                parts.append((self.sample_source(part, language), Role.SOURCE))
        return LabelledText(
            "".join(text for text, _ in parts), b"".join(bytes([role]) * len(text) for text, role in parts)
        )

    def sample_source(self, slot: str, language: str) -> str:
        if slot == "sentence":
            return self.rng.choice(self.sample_sentences(language))
        if slot == "other_question":
            return self.sample_message(language)
        return self.sample_passage(language) if slot == "passage" else self.sample_document(language)

    def sample_message(self, language: str) -> str:
        return self.rng.choice(self.messages.get(language) or self.messages["en"])

    def sample_sentences(self, language: str) -> list[str]:
        return self.rng.choice(self.documents.get(language) or self.documents["en"])

    def sample_turn(self, language: str, wrapper_rate: float) -> str:
        rng, message = self.rng, self.sample_message(language)
        if (draw := rng.random()) < 0.05:
            message += " " + self.sample_message(language)
        elif draw < 0.1:  # a claim can have the wording of a source
            message = f"{rng.choice(self.sample_sentences(language))} {message}"
        if (draw := rng.random()) < wrapper_rate:
            return self.fill_slots(rng.choice(self.turn_wrappers).user, language, message).text
        if draw < 1.5 * wrapper_rate:
            return re.sub(r"(?<=[.!?]) ", rng.choice(["\n", "\n\n"]), message)
        return message

    def sample_passage(self, language: str) -> str:
        rng = self.rng
        if language == "en" and rng.random() < 0.25:
            text = rng.choice(self.paragraphs)
            start = rng.choice([0, 0, rng.randrange(len(text) // 2)])  # a chunker may cut anywhere
            return text[start : start + rng.choice([200, 400, 1000])]
        sentences = self.sample_sentences(language)
        start = rng.randrange(len(sentences)) // 2
        return rng.choice("   \n").join(sentences[start : start + rng.randint(1, 5)])

    def sample_document(self, language: str) -> str:
        rng, parts = self.rng, []
        for _ in range(rng.choices([1, 2, 3, 8], [65, 25, 8, 2])[0]):
            if rng.random() < 0.1:  # sources quote people, too
                parts += [
                    self.sample_sentences(language)[0],
                    self.fill_slots(rng.choice(self.quotations), language).text,
                ]
            elif rng.random() < 0.3:
                parts.append(self.fill_slots(rng.choice(self.document_wrappers).user, language).text)
            else:
                text = self.sample_passage(language)
                parts.append(textwrap.fill(text, 78) if rng.random() < 0.08 else text)
        return rng.choice(["\n", "\n\n", "\n\n"]).join(parts)
