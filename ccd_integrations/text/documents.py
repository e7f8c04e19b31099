"""Converts either framework's documents and nodes, without importing the framework."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_jsonable_python

from ccd_integrations.errors import InputError
from ccd_integrations.lifecycle.limits import MAX_SOURCE_CHARACTERS, MAX_SOURCE_SENTENCES, require_at_most
from ccd_integrations.text.validation import require_text
from ccd_integrations.text.words import extract_terms

_MAX_LABEL_VALUE_LENGTH = 80


@dataclass(frozen=True)
class Document:
    text: str
    id: str
    metadata: dict[str, Any] = field(default_factory=dict)


def convert_sources(sources: Any) -> list[Document]:
    """`sources` is a text, a LangChain document or a LlamaIndex node, or a list of them."""
    values = sources if isinstance(sources, list | tuple) else [sources]
    require_at_most(MAX_SOURCE_SENTENCES, len(values), "texts in the sources")
    documents = [_convert_source(value, f"sources[{index}]") for index, value in enumerate(values)]
    size = sum(len(document.text) for document in documents)
    require_at_most(MAX_SOURCE_CHARACTERS, size, "characters in the sources")
    return documents


def extract_text(value: Any, parameter: str) -> str:
    for attribute in ("page_content", "get_content", "text", "response", "content"):
        if not isinstance(value, str) and hasattr(value, attribute):
            value = value.get_content() if attribute == "get_content" else getattr(value, attribute)
    if not isinstance(value, str):
        raise InputError(
            f"{parameter} must be text, a message, a document or a node, got {type(value).__name__}."
        )
    return str(require_text(value, parameter))


def format_labels(metadata: Sequence[Mapping[str, Any]], query: str) -> list[str]:
    """Return a prefix such as "[plan: Basic] " for each mapping, of the keys that `query` refers to.

    Other keys, such as paths and dates, would only distract a model.
    """
    terms = set(extract_terms(query))
    distinct = {id(each): each for each in metadata}  # a document's passages share one mapping
    entries = [
        {key: str(value)[:_MAX_LABEL_VALUE_LENGTH] for key, value in each.items()}
        for each in distinct.values()
    ]
    keys = set()
    for key, value in {entry for each in entries for entry in each.items()}:
        # A bare number is too common to refer to its key: "7 days" is not about page 7.
        words = set(extract_terms(value))
        is_named = bool(words) and 2 * len(words & terms) >= len(words)
        if is_named and (not value.isdigit() or terms.issuperset(extract_terms(key))):
            keys.add(key)
    labels = ["; ".join(f"{key}: {value}" for key, value in each.items() if key in keys) for each in entries]
    labels_by_id = dict(zip(distinct, (label and f"[{label}] " for label in labels), strict=True))
    return [labels_by_id[id(each)] for each in metadata]


def _convert_source(source: Any, name: str) -> Document:
    text = extract_text(source, name)
    metadata = getattr(source, "metadata", None)
    identifier = getattr(source, "node_id", None) or getattr(source, "id", None) or name
    try:
        metadata = to_jsonable_python(dict(metadata or {}), serialize_unknown=True, bytes_mode="base64")
    except (TypeError, ValueError) as error:
        raise InputError(f"The metadata of {name} cannot be converted to JSON: {error}") from None
    return Document(text, str(identifier), metadata)
