"""The entry point of support checks: validates options and inputs, then runs the scorers."""

import math
import os
from collections.abc import Mapping
from typing import Any, Self

from ccd_integrations._pickle_migration import migrate_checker_state
from ccd_integrations.backends.plain_model import PlainModel
from ccd_integrations.errors import InputError
from ccd_integrations.evidence.sources import Sources
from ccd_integrations.evidence.statements import build_statements
from ccd_integrations.lifecycle.limits import MAX_SOURCE_CHARACTERS, require_at_most
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.settings import Settings, remove_secrets
from ccd_integrations.support.findings import Support
from ccd_integrations.support.labeling import label_sentences
from ccd_integrations.support.non_claims import accept_non_claim
from ccd_integrations.support.retrieval import get_retrieve_function, retrieve_documents
from ccd_integrations.support.scoring.base import MAX_ANSWER_CHARACTERS, ScorerInput
from ccd_integrations.support.scoring.registry import NLI_SCORERS, create_scorer
from ccd_integrations.support.scoring.trained import uses_network
from ccd_integrations.text.documents import convert_sources, extract_text
from ccd_integrations.text.sentences import split_sentences

MAX_ANSWER_SENTENCES = 200


def check_support(
    answer: Any, sources: Any = None, *, question: str | None = None, **options: Any
) -> Support:
    """Label each sentence of an answer as supported, contradicted or unverifiable by the sources.

    `answer` is text or a message. `sources` is a text, a LangChain document or a LlamaIndex node, or a list
    of them, and is optional with `retriever=`. `question` gives a short answer such as "30 days" its meaning.
    `options` go to `SupportChecker`.
    """
    return SupportChecker(**options).check(answer, sources, question)


class SupportChecker:
    def __init__(
        self,
        *,
        scorer: str | Mapping[str, float] = "trained",
        llm: Any = None,
        retriever: Any = None,
        threshold: float = 0.5,
        nli_model: str | os.PathLike[str] | None = None,
        device: str | None = None,
        model_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        """
        Args:
            scorer: A scorer's name, or names with weights for a blend.
            llm: The `CCDChatModel` or `CCDLLM` for scorers that need a language model.
            retriever: A LangChain or LlamaIndex retriever, or a callable from a query to sources.
            threshold: The minimum score of a supported sentence.
            nli_model: A hub id or directory. If given, the scorer "trained" runs "nli" with this model.
            device: For the NLI and embedding models. By default that of `llm`, or the first available.
            model_kwargs: Their `cache_dir`, `local_files_only` and `token`. By default those of `llm`.
        """
        weights = {scorer: 1.0} if isinstance(scorer, str) else scorer
        if not (isinstance(weights, Mapping) and weights and all(map(_is_positive, weights.values()))):
            raise InputError(f"scorer= must be a name, or names with positive weights, got {scorer!r}.")
        if not (_is_positive(threshold) and threshold <= 1):
            raise InputError(f"threshold= must be above 0 and at most 1, got {threshold!r}.")
        if not (llm is None or (isinstance(llm, Settings) and hasattr(type(llm), "backend"))):
            raise InputError(f"llm= must be a CCDChatModel or a CCDLLM, got {type(llm).__name__}.")
        if not isinstance(nli_model, str | os.PathLike | None):
            raise InputError(f"nli_model= must be a hub id or a directory, got {type(nli_model).__name__}.")
        if retriever is not None:
            get_retrieve_function(retriever)
        own_options = LoadOptions.for_encoders(device, model_kwargs)
        model_kwargs = dict(own_options.model_kwargs)
        nli_model = None if nli_model is None else os.fspath(nli_model)
        self._options: dict[str, Any] = {
            "scorer": dict(weights), "llm": llm, "threshold": threshold, "nli_model": nli_model,
            "device": device, "model_kwargs": model_kwargs, "retriever": retriever,
        }  # fmt: skip
        model = None if llm is None else PlainModel(llm.backend)  # type: ignore[attr-defined]
        self._blend = [(create_scorer(name, model, nli_model), weight) for name, weight in weights.items()]
        defaults = LoadOptions() if llm is None else LoadOptions.for_auxiliary_model(llm)
        self._load_options = LoadOptions(
            device or defaults.device, None, {**defaults.model_kwargs, **model_kwargs}
        )

    def __getstate__(self) -> dict[str, Any]:
        """A pickle contains only the constructor options, without the hub token."""
        return self._options | {"model_kwargs": remove_secrets(self._options["model_kwargs"])}

    def __setstate__(self, state: dict[str, Any]) -> None:
        SupportChecker.__init__(self, **migrate_checker_state(state))

    def __deepcopy__(self, memo: Any) -> Self:
        """The checker is immutable, and a copy through `__getstate__` would lose the hub token."""
        return self

    @property
    def requires_sources(self) -> bool:
        return self._options["retriever"] is None

    def check(self, answer: Any, sources: Any, question: str | None = None) -> Support:
        retriever = self._options["retriever"]
        documents = [] if sources is None and not self.requires_sources else convert_sources(sources)
        answer = extract_text(answer, "answer")
        question = "" if question is None else extract_text(question, "question")
        require_at_most(MAX_ANSWER_CHARACTERS, len(answer), "characters in the answer")
        require_at_most(MAX_ANSWER_CHARACTERS, len(question), "characters in the question")
        sentences = split_sentences(answer)
        if not sentences:
            raise InputError("There is nothing to check: the answer has no words.")
        require_at_most(MAX_ANSWER_SENTENCES, len(sentences), "sentences in the answer")
        statements = build_statements(sentences, question)
        retrieved = [] if retriever is None else retrieve_documents(retriever, [question, *statements])
        documents += retrieved
        character_count = sum(len(document.text) for document in documents)
        require_at_most(MAX_SOURCE_CHARACTERS, character_count, "characters in the sources")
        indexed = Sources(documents, self._load_options, f"{question} {answer}")
        inputs = ScorerInput(sentences, statements, indexed, question.strip() or None)
        findings = label_sentences(inputs, self._blend, self._options["threshold"])
        names, nli_model = self._options["scorer"], self._options["nli_model"]
        # The network recognizes non-claims itself, and scorers without an NLI model must not load one.
        if NLI_SCORERS & names.keys() or ("trained" in names and not uses_network(inputs, nli_model)):
            findings = [accept_non_claim(each, inputs, nli_model) for each in findings]
        score = min(finding.score for finding in findings)
        return Support(score >= self._options["threshold"], score, tuple(findings), tuple(retrieved))


def _is_positive(value: Any) -> bool:
    return isinstance(value, int | float) and 0 < value < math.inf
