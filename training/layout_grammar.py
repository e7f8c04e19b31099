"""Composes prompt templates from the phrases and markup in `layouts/phrases/`."""

import random
import re
from collections import defaultdict
from dataclasses import dataclass

from written_data import DIRECTORY, read_instructions

PHRASE_SLOT = re.compile(r"\$([a-z]+(?:_[a-z]+)*)")


@dataclass(frozen=True)
class Template:
    language: str
    system: str
    user: str
    is_task: bool = False


def read_phrases() -> dict[tuple[str, str], list[str]]:
    """Return the phrases for each language and kind."""
    phrases = defaultdict(list)
    for path in sorted((DIRECTORY / "layouts" / "phrases").glob("*.txt")):
        for block in re.split(r"(?m)^@@ ", path.read_text("utf-8"))[1:]:
            header, *lines = block.splitlines()
            language, kind = header.split()
            if kind not in ("block", "item"):  # their markup has vertical bars
                lines = " | ".join(lines).split(" | ")
            phrases[language, kind] += [line.replace("\\n", "\n").replace("\\s", " ") for line in lines]
    for name in ("tasks.txt", "first_lines.txt", "instructions.txt"):
        for label, text in read_instructions(name):
            phrases["any", "written_task" if label == "material" else "persona"].append(text)
    return dict(phrases)


class TemplateGrammar:
    """Tasks and questions get the same labels and orders, so that only the instruction separates them."""

    def __init__(self, rng: random.Random, words: list[str]) -> None:
        self.rng, self.phrases = rng, read_phrases() | {("any", "word"): words}
        self.languages = sorted({language for language, _ in self.phrases} - {"any"})
        self.language, self.style = "en", ""

    def compose_template(self, kind: str) -> Template:
        """`kind` is "question", "task", "chat" (a bare user turn) or "documents" (no user's words)."""
        rng = self.rng
        self.language = "en" if rng.random() < 0.65 else rng.choice(self.languages)
        self.style = self.sample_phrase("json_block" if rng.random() < 0.06 else "block")
        is_task = kind == "task"
        instruction = self.compose_instruction(is_task)
        if kind == "chat" or (is_task and rng.random() < 0.2):
            has_documents = rng.random() < (0.15 if is_task else 0.7)
            system = [instruction] * (is_task or rng.random() < 0.8)
            system += [self.compose_documents()] * has_documents
            system += [self.compose_rules(is_task)] * (rng.random() < 0.3)
            user = "$material" if is_task else "$question"
        elif kind == "documents":
            system = [instruction] * (rng.random() < 0.5)
            user = self.compose_documents()
            if rng.random() < 0.5:
                user = self.sample_phrase("tool_header") + rng.choice("\n\n ") + self.compose_items()
        elif rng.random() < 0.1:
            system, user = self.compose_inline_turn(instruction, is_task)
        else:
            system, user = self.compose_turn(instruction, is_task)
        system_text = self.sample_phrase("separator").join(system)
        return Template(self.language, self.expand_slots(system_text), self.expand_slots(user), is_task)

    def compose_turn(self, instruction: str, is_task: bool) -> tuple[list[str], str]:
        rng, system = self.rng, list[str]()
        slot = "$material" if is_task else "$question"
        parts = [self.compose_question(slot)]
        if rng.random() < 0.2:
            parts = [self.compose_history(slot)] if rng.random() < 0.5 else [self.compose_history(), *parts]
        elif rng.random() < 0.12:
            parts = ["\n".join(rng.sample([*parts, *(self.sample_phrase("field") for _ in range(3))], 4))]
        if rng.random() < (0.35 if is_task else 0.93):
            documents, draw = self.compose_documents(), rng.random()
            if draw < 0.1:
                system.append(documents)
            elif draw < 0.45:
                parts.append(documents)
                if rng.random() < 0.15:
                    parts.append(f"{self.sample_phrase('question_reminder')} {slot}")
            else:
                parts.insert(0, documents)
        if rng.random() < 0.08:
            parts.insert(0, self.compose_examples(is_task))
        if (draw := rng.random()) < 0.3:
            system.insert(0, instruction)
        elif is_task or draw < 0.85:
            index = 0 if rng.random() < 0.6 else rng.randint(1, len(parts))
            parts.insert(index, self.format_block("rule_label", instruction) if draw < 0.45 else instruction)
        if rng.random() < 0.35:
            parts.insert(rng.choice([len(parts), rng.randint(0, len(parts))]), self.compose_rules(is_task))
        if rng.random() < 0.1:
            parts.insert(rng.choice([0, len(parts)]), self.sample_phrase("field"))
        if self.style in self.phrases["any", "json_block"]:
            return system, "{" + rng.choice([", ", ",\n  "]).join(parts) + "}"
        if rng.random() < 0.3:
            label = "task_label" if is_task and rng.random() < 0.5 else "answer_label"
            parts.append(self.format_block(label, "$body").partition("$body")[0])
        return system, self.sample_phrase("separator").join(parts)

    def compose_inline_turn(self, instruction: str, is_task: bool) -> tuple[list[str], str]:
        """Without line breaks, only an introduction or a separator shows where a part ends."""
        rng = self.rng
        question = "$material" if is_task else "$question"
        separator = self.sample_phrase("inline_separator")
        lead = self.sample_phrase("document_lead") if rng.random() < 0.7 else "$document_label:"
        parts = [question, f"{lead} $passage"][: 1 if is_task and rng.random() < 0.7 else 2]
        if (draw := rng.random()) < 0.6:
            lead = self.sample_phrase("question_lead") if rng.random() < 0.7 else "$question_label:"
            parts[0] = question if is_task else f"{lead} {question}"
            parts = parts[::-1] if draw < 0.4 else parts
        if is_task or rng.random() < 0.5:
            parts.insert(0 if rng.random() < 0.7 else len(parts), instruction)
        parts += [self.sample_phrase("neutral")] * (rng.random() < 0.2)
        return [self.sample_phrase("neutral")] * (rng.random() < 0.2), separator.join(parts)

    def compose_instruction(self, is_task: bool) -> str:
        rng, draw = self.rng, self.rng.random()
        if self.language != "en" and draw < 0.85:
            core = self.sample_phrase("task" if is_task else "answer")
        elif draw < (0.6 if is_task else 0.45):
            action = self.sample_phrase("task_action" if is_task else "answer_action")
            core = self.sample_phrase("frame").replace("$action", action)
            core = core[0].upper() + core[1:] if rng.random() < 0.9 else core
        elif is_task:
            core = self.sample_phrase("task" if draw < 0.68 else "written_task")
        elif draw < 0.5:
            core = self.sample_phrase("answer")
        else:
            core = " ".join(self.sample_phrase("persona") for _ in range(rng.choice([1, 1, 2, 3])))
        before = [self.sample_phrase("neutral")] * (rng.random() < 0.15)
        after = [self.sample_rule(is_task) for _ in range(rng.choice([0, 0, 1, 1, 2]))]
        return rng.choice("  \n").join([*before, core, *after])

    def compose_rules(self, is_task: bool) -> str:
        rules = [self.sample_rule(is_task) for _ in range(self.rng.choice([1, 1, 1, 2, 3, 6]))]
        if len(rules) == 1 or self.rng.random() < 0.3:
            return " ".join(rules)
        bullet = self.rng.choice(["- ", "* ", "$number. ", ""])
        return self.format_block("rule_label", "\n".join(bullet + rule for rule in rules))

    def sample_rule(self, is_task: bool) -> str:
        if is_task or (draw := self.rng.random()) < 0.35:
            return self.sample_phrase("neutral")
        return self.sample_phrase("stated_fact" if draw < 0.42 else "rule")

    def compose_question(self, slot: str) -> str:
        if (draw := self.rng.random()) < 0.2:
            return slot
        if draw < 0.36:
            return self.introduce_body("question_lead", slot)
        return self.format_block(
            "material_label" if slot == "$material" and draw < 0.7 else "question_label", slot
        )

    def compose_documents(self) -> str:
        body = "$document" if self.rng.random() < 0.4 else self.compose_items()
        if self.rng.random() < 0.05:
            body += self.rng.choice(["\n", "\n\n"]) + "$page_footer"
        if (draw := self.rng.random()) < 0.15:
            return body
        return (
            self.introduce_body("document_lead", body)
            if draw < 0.42
            else self.format_block("document_label", body)
        )

    def compose_items(self) -> str:
        return "\n".join([self.sample_phrase("item")] * self.rng.choice([1, 1, 2, 2, 3, 4]))

    def compose_history(self, last_turn: str = "") -> str:
        user, assistant = map(self.expand_slots, ["$user_speaker", "$assistant_speaker"])
        mark = self.rng.choice([": ", ": ", ": ", "> ", " -> ", ":\n"])
        lines = [f"{user}{mark}$other_question", f"{assistant}{mark}$sentence"] * self.rng.randint(1, 2)
        body = "\n".join(lines + [f"{user}{mark}{last_turn}"] * bool(last_turn))
        return self.format_block("history_label", body) if self.rng.random() < 0.8 else body

    def compose_examples(self, is_task: bool) -> str:
        parts = [self.format_block("document_label", "$sentence")] * (self.rng.random() < 0.6)
        parts.append(self.format_block("question_label", "$other_question"))
        parts.append(self.format_block("answer_label", "$word" if is_task else "$sentence"))
        return "\n\n".join(["\n".join(["$example_label", *parts])] * self.rng.randint(1, 2))

    def introduce_body(self, lead_kind: str, body: str) -> str:
        fenced = self.sample_phrase("fence").replace("$body", body)
        return self.sample_phrase(lead_kind) + self.rng.choice(" \n") + fenced

    def format_block(self, label_kind: str, body: str) -> str:
        # A random label stands for one in a language or a domain that the phrases lack.
        label = self.expand_slots(self.sample_phrase(label_kind if self.rng.random() < 0.88 else "word"))
        style = self.style if self.rng.random() < 0.8 else self.sample_phrase("block")
        values = {
            "label": label,
            "upper": label.upper(),
            "tag": label.lower().replace(" ", "_"),
            "body": body,
        }
        return PHRASE_SLOT.sub(lambda slot: values.get(slot[1], slot[0]), style)

    def sample_phrase(self, kind: str) -> str:
        """Prompts in other languages often keep English labels."""
        language = self.language if self.rng.random() < 0.85 else "en"
        keys = [(language, kind), ("en", kind), ("any", kind)]
        return self.rng.choice(next(self.phrases[key] for key in keys if key in self.phrases))

    def expand_slots(self, text: str) -> str:
        """Replace the slots that name a kind of phrase, and keep those for messages and documents."""

        def expand_slot(slot: re.Match[str]) -> str:
            if slot[1] == "number":
                return str(self.rng.randint(1, 20))
            is_phrase = ("en", slot[1]) in self.phrases or ("any", slot[1]) in self.phrases
            return self.expand_slots(self.sample_phrase(slot[1])) if is_phrase else slot[0]

        return PHRASE_SLOT.sub(expand_slot, text)
