"""Resolves the names in pickles of format version 1. Each class's `__setstate__` migrates the contents."""

from functools import partial
from importlib import import_module
from typing import Any

_SCORER_MODULES = ("atomic", "consistency", "entailment", "judge", "lexical", "likelihood", "questions")
FORMER_MODULES = ("adapter", "runtime", "checking", *(f"support.scorers.{name}" for name in _SCORER_MODULES))
_CLASS_MODULES = {"Adapter": "pipeline.adapter", "SupportChecker": "support.checker"}
_SCORER_NAMES = {
    "entailment": "nli", "knowledge_f1": "lexical", "atomic_entailment": "nli-claims",
    "loss_differential": "loss", "token_uncertainty": "uncertainty", "consistency": "consistency",
    "question_answering": "qags", "judge_rating": "judge",
}  # fmt: skip


class RuntimeHold:
    """An empty placeholder in the pickle, which is discarded."""


class PlainModel:
    """A placeholder that receives the `llm` option."""

    _llm: Any


def migrate_checker_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return `SupportChecker`'s options. Version 1 stored scorer functions, with options bound to them."""
    if "_blend" not in state:
        return state
    weights, bound = {}, dict[str, Any]()
    for scorer, weight in state["_blend"]:
        function, keywords = (scorer.func, scorer.keywords) if isinstance(scorer, partial) else (scorer, {})
        weights[function()] = weight
        bound |= keywords
    llm = bound["model"]._llm if "model" in bound else None
    return {
        "scorer": weights,
        "threshold": state["_threshold"],
        "llm": llm,
        "nli_model": bound.get("nli_model"),
    }


def __getattr__(name: str) -> Any:
    if name in _SCORER_NAMES:
        return lambda: _SCORER_NAMES[name]
    if name not in _CLASS_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"ccd_integrations.{_CLASS_MODULES[name]}"), name)
