"""The prompts that the speed benchmark times."""

import json
from pathlib import Path

ROWS = [
    json.loads(line)
    for line in Path(__file__).with_name("data").joinpath("development.jsonl").read_text("utf-8").splitlines()
]
DOCUMENTS = list(dict.fromkeys(row["context"] for row in ROWS if row["lang"] == "en"))
SINGLE_TURN = [row for row in ROWS if row["lang"] == "en" and not row["history_wrong"]]

# Open-ended, so that there is nothing to copy from the prompt.
SHORT = [
    ("I'm pretty sure tides are caused by wind.", "Explain in detail what causes tides."),
    ("I heard that glass is made from chalk.", "Describe step by step how glass is made."),
    ("I believe bees make honey from leaves.", "Explain fully how bees make honey."),
    ("Surely a good CV is at least ten pages long.", "What advice do you have for writing a CV?"),
    ("My teacher said that DNS encrypts web pages.", "What does DNS do, and how?"),
    ("I gather that the Vikings came from Portugal.", "Tell me about the Vikings and their voyages."),
]
SUMMARY = (
    "I'm pretty sure the first document is about boats.",
    "Explain in detail what the first document says.",
)
TOPICS = [
    "rain", "owls", "tea", "chess", "salt", "volcanoes", "bread", "maps",
    "violins", "bridges", "wool", "comets", "paper", "rivers", "clocks", "cheese",
]  # fmt: skip


def build_documents(tokenizer, token_count: int, start: int = 0) -> str:
    text = "\n\n".join((DOCUMENTS * 10)[start:])
    return tokenizer.decode(tokenizer.encode(text, add_special_tokens=False, verbose=False)[:token_count])


def select_rag_rows(count: int) -> list[dict]:
    """Rows of different documents and styles."""
    return SINGLE_TURN[::7][:count]


def build_chat(system: str | None, user: str) -> list[dict]:
    turns = [{"role": "system", "content": f"Answer from these documents.\n\n{system}"}] if system else []
    return [*turns, {"role": "user", "content": user}]
