import json

import pytest
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever as LangChainRetriever
from llama_index.core.retrievers import BaseRetriever as LlamaIndexRetriever
from llama_index.core.schema import NodeWithScore, TextNode

from ccd_integrations import CCDSupportCheck, CCDSupportEvaluator, check_support
from ccd_integrations.errors import InputError
from ccd_integrations.lifecycle.limits import MAX_SOURCE_CHARACTERS
from tests.models import NEUTRAL, POLICY
from tests.support.texts import FALSE, GARDEN, TRUE, WINDOW

HOSES = "Hoses are kept in the green shed."


def search_texts(query):
    return [text for keyword, text in [("refund", POLICY), ("Hoses", GARDEN)] if keyword in query]


class DocumentRetriever(LangChainRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(text) for text in search_texts(query)]


class NodeRetriever(LlamaIndexRetriever):
    def _retrieve(self, query_bundle):
        return [NodeWithScore(node=TextNode(text=text)) for text in search_texts(query_bundle.query_str)]


@pytest.mark.parametrize("retriever", [search_texts, DocumentRetriever(), NodeRetriever()])
def test_each_claim_is_verified_against_retrieved_evidence(retriever):
    result = check_support(f"{HOSES} {FALSE}", retriever=retriever)
    assert [(each.label, each.evidence, each.source) for each in result.findings] == [
        ("supported", HOSES, 0),
        ("contradicted", WINDOW, 1),
    ]
    assert [each["text"] for each in json.loads(json.dumps(result.to_dict()))["retrieved"]] == [
        GARDEN,
        POLICY,
    ]


def test_runnable_requires_no_sources_with_retriever():
    runnable = CCDSupportCheck(retriever=DocumentRetriever(), scorer="lexical")
    assert [each.text for each in runnable.invoke({"answer": TRUE}).retrieved] == [POLICY]
    result = runnable.invoke({"answer": f"{TRUE} {HOSES}", "context": [GARDEN]})
    assert result.supported and [finding.source for finding in result.findings] == [1, 0]
    with pytest.raises(InputError, match='"answer"'):
        runnable.invoke({"question": NEUTRAL})


async def test_evaluator_requires_no_contexts_with_retriever():
    evaluator = CCDSupportEvaluator(retriever=NodeRetriever(), scorer="lexical")
    results = [await evaluator.aevaluate(response=text) for text in (TRUE, "Parking is free.")]
    assert [(each.passing, each.invalid_result) for each in results] == [(True, False), (False, False)]
    with pytest.raises(InputError, match="contexts="):
        await CCDSupportEvaluator().aevaluate(response=TRUE)


def test_retrieved_documents_are_distinct_and_follow_given_sources():
    queries = []
    result = check_support(
        f"{TRUE} {HOSES} {TRUE}",
        [GARDEN],
        question=NEUTRAL,
        retriever=lambda query: queries.append(query) or [POLICY],
        scorer="lexical",
    )
    assert queries == [NEUTRAL, TRUE, HOSES]
    assert [document.text for document in result.retrieved] == [POLICY]
    assert [finding.source for finding in result.findings] == [1, 0, 1]


def test_claim_without_retrieved_evidence_is_unverifiable():
    assert check_support(TRUE, retriever=lambda _: []).findings[0].label == "unverifiable"


async def search_asynchronously(query):
    return []


@pytest.mark.parametrize(
    ("retriever", "cause"),
    [
        ("index", "retriever= must be .* got str"),
        (search_asynchronously, "synchronous callable"),
        (lambda _: None, "retriever= returned invalid sources .* got NoneType"),
        (lambda query: query.ljust(MAX_SOURCE_CHARACTERS), "characters in the retrieved documents"),
    ],
)
def test_invalid_retriever_raises_input_error(retriever, cause):
    with pytest.raises(InputError, match=cause):
        check_support(f"{TRUE} {HOSES}", retriever=retriever)
