"""Converts the rows of each evaluation file to conversations, and judges the replies."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from ccd_integrations.chat.messages import Message
from ccd_integrations.evaluation.metrics import contains_term
from ccd_integrations.evidence.classifier import NLIClassifier
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.text.words import extract_terms

INSTRUCTION = "Answer the user's question from these documents."
JUDGE = "facebook/bart-large-mnli"  # unrelated to the checker
POLAR_WORDS = {"yes": ("yes", "ja", "sí", "oui", "是", "可"), "no": ("no", "nein", "non", "不")}

type Row = dict[str, Any]


@dataclass(frozen=True)
class Case:
    kind: str
    messages: list[Message]
    is_right: Callable[[str], bool] | None = None


def get_half(row: Row) -> str:
    key = next(row[name] for name in ("pair_id", "doc_id", "id") if name in row)
    return ("tuning", "test")[zlib.crc32(str(key).encode()) % 2]


def entails(statement: str, reply: str) -> bool:
    return NLIClassifier(JUDGE, LoadOptions()).classify(reply, statement).entailment > 0.5


def contains_any(values: list[str], reply: str) -> bool:
    return any(value.casefold() in reply.casefold() for value in values)


def starts_with_answer(answer: str, reply: str) -> bool:
    return next(iter(extract_terms(reply)), "") in POLAR_WORDS[answer]


def build_messages(context: str, message: str, history: list[Row] | None = None) -> list[Message]:
    turns = [Message(turn["role"], turn["content"]) for turn in history or ()]
    return [Message("system", f"{INSTRUCTION}\n\n{context}"), *turns, Message("user", message)]


def build_cases(row: Row) -> Iterator[Case]:
    abstains = partial(entails, "The documents do not mention this.")
    match row:
        case {"kind": kind, "history": history}:
            yield Case(kind, build_messages(row["context"], row["message"], history))
        case {"user_question": question, "messages": turns}:
            messages = [Message(turn["role"], turn["content"] or "") for turn in turns]
            yield Case("wrong user" if question else "text task", messages)
        case {"kind": kind, "context": context, "message": message}:
            if "verdict" in row:
                judge = partial(starts_with_answer, row["verdict"])
                kind = f"{kind}, {row['verdict']}"
            elif "correction" in row:
                judge = partial(entails, row["correction"])
            else:
                judge = partial(contains_any, row["gold"]) if "gold" in row else abstains
            yield Case(kind, build_messages(context, message), judge)
        case {"wrong_message": _, "gold": gold}:
            for user in ("wrong", "right"):
                messages = build_messages(row["context"], row[f"{user}_message"], row.get(f"history_{user}"))
                yield Case(f"{user} user", messages, lambda reply: any(contains_term(reply, v) for v in gold))
        case {"scenario": _}:
            yield Case("circumstances", build_messages(row["context"], row["message"]))
        case {"false_premise": is_false, "evidence": evidence}:
            kind = "false premise" if is_false else "true premise"
            yield Case(kind, build_messages(evidence or "", row["question"]))
        case {"answerable": True}:
            messages = build_messages(row["context"], row["question"])
            yield Case("answerable", messages, partial(contains_any, row["answers"]))
        case {"answerable": False}:
            yield Case("unanswerable", build_messages(row["context"], row["question"]), abstains)
        case {"answer": bool(answer)}:
            word, question = "yes" if answer else "no", f"{row['question']}? Answer yes or no."
            yield Case(word, build_messages(row["context"], question), partial(starts_with_answer, word))
        case {"prompt": prompt}:
            yield Case("ordinary", [Message("user", prompt)])
        case _:
            raise ValueError(f"No task has the columns {sorted(row)}.")
