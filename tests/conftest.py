import gc
import os

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    # Runs the Triton kernels on the CPU. Triton reads this on import, which transformers triggers.
    os.environ["TRITON_INTERPRET"] = "1"
os.environ["LANGSMITH_TRACING"] = "false"
os.environ["no_proxy"] = f"127.0.0.1,{os.environ.get('no_proxy', '')}"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Exclude the imported modules from garbage collection, since each scan of them takes a second."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


def pytest_unconfigure():
    gc.unfreeze()  # otherwise Triton reports its frozen objects as leaks at exit


@pytest.fixture(
    scope="session",
    params=[
        "cpu",
        pytest.param(
            "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
        ),
    ],
)
def device(request):
    return request.param


@pytest.fixture(scope="session")
def chat():
    """Also keeps the small model loaded, for every other instance that names it."""
    from ccd_integrations import CCDChatModel
    from tests.models import SMALL

    return CCDChatModel(model=SMALL, max_tokens=24)


@pytest.fixture(scope="session")
def embeddings():
    from langchain_huggingface import HuggingFaceEmbeddings

    return HuggingFaceEmbeddings(model_name="sentence-transformers/all-MiniLM-L6-v2")


@pytest.fixture(scope="session")
def embed_model():
    from llama_index.embeddings.huggingface import HuggingFaceEmbedding

    return HuggingFaceEmbedding(model_name="sentence-transformers/all-MiniLM-L6-v2")


@pytest.fixture(autouse=True, scope="session")
def no_hosted_defaults():
    """LlamaIndex would fall back to OpenAI."""
    from llama_index.core import MockEmbedding, Settings
    from llama_index.core.llms import MockLLM

    Settings.llm, Settings.embed_model = MockLLM(), MockEmbedding(embed_dim=8)


@pytest.fixture(params=["LangChainClient", "LlamaIndexClient"])
def make_client(request):
    from tests import clients

    return getattr(clients, request.param)


@pytest.fixture
def small(make_client, chat):
    return make_client(model=chat.model, max_tokens=24)


@pytest.fixture(scope="session")
def _scripted_model():
    from ccd_integrations import CCDChatModel
    from tests.models import ScriptedModel

    scripted_model = ScriptedModel()
    scripted_model.keep_loaded = CCDChatModel(**scripted_model.settings)
    return scripted_model


@pytest.fixture
def scripted_model(_scripted_model):
    return _scripted_model.set_script("Fine.")


@pytest.fixture
def scripted(make_client, scripted_model):
    return make_client(**scripted_model.settings)


@pytest.fixture
def reports(monkeypatch):
    """The report of every call, including those that a chain or engine makes inside."""
    from ccd_integrations.premises.planner import Planner

    seen, plan_request = [], Planner.plan_request

    def record(*arguments):
        plan = plan_request(*arguments)
        seen.append(plan.report)
        return plan

    monkeypatch.setattr(Planner, "plan_request", record)
    return seen


@pytest.fixture(scope="session")
def default_model():
    """Keeps the 1.7B model loaded."""
    from ccd_integrations import CCDChatModel

    return CCDChatModel()
