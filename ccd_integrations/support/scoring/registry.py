"""The scorers by name."""

from functools import partial

from ccd_integrations.errors import InputError
from ccd_integrations.support.scoring.atomic import score_atomic_claims
from ccd_integrations.support.scoring.bag_of_vectors import score_bag_of_vectors
from ccd_integrations.support.scoring.base import LanguageModel, Scorer
from ccd_integrations.support.scoring.consistency import score_consistency
from ccd_integrations.support.scoring.entailment import score_entailment
from ccd_integrations.support.scoring.judge import score_judge_rating
from ccd_integrations.support.scoring.lexical import score_knowledge_f1
from ccd_integrations.support.scoring.likelihood import score_loss_differential, score_token_uncertainty
from ccd_integrations.support.scoring.parent import score_parent
from ccd_integrations.support.scoring.questions import score_question_answering
from ccd_integrations.support.scoring.trained import score_with_network
from ccd_integrations.support.scoring.triples import score_relation_triples

STANDALONE_SCORERS = ("trained", "nli", "lexical", "bvss", "parent", "parent-t")
MODEL_SCORERS = ("nli-claims", "loss", "uncertainty", "consistency", "qags", "judge", "triples")
SCORERS = (*STANDALONE_SCORERS, *MODEL_SCORERS)
NLI_SCORERS = frozenset({"nli", "nli-claims", "consistency"})


def create_scorer(name: str, model: LanguageModel | None, nli_model: str | None) -> Scorer:
    if name not in SCORERS:
        raise InputError(f"scorer must be one of {', '.join(SCORERS)}, got {name!r}.")
    standalone_scorers: dict[str, Scorer] = {
        "trained": partial(score_with_network, nli_model=nli_model),
        "nli": partial(score_entailment, nli_model=nli_model),
        "lexical": score_knowledge_f1,
        "bvss": score_bag_of_vectors,
        "parent": partial(score_parent, uses_reference=True),
        "parent-t": partial(score_parent, uses_reference=False),
    }
    if name in STANDALONE_SCORERS:
        return standalone_scorers[name]
    if model is None:
        raise InputError(f"The scorer {name!r} requires llm=: a CCDChatModel or a CCDLLM.")
    scorers: dict[str, Scorer] = {
        "nli-claims": partial(score_atomic_claims, model=model, nli_model=nli_model),
        "loss": partial(score_loss_differential, model=model),
        "uncertainty": partial(score_token_uncertainty, model=model),
        "consistency": partial(score_consistency, model=model, nli_model=nli_model),
        "qags": partial(score_question_answering, model=model),
        "judge": partial(score_judge_rating, model=model),
        "triples": partial(score_relation_triples, model=model),
    }
    return scorers[name]
