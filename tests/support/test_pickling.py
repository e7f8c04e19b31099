import copy
import pickle
import pickletools
from pathlib import Path

from ccd_integrations import CCDSupportCheck, check_support
from tests.models import POLICY
from tests.support.texts import FALSE, TRUE

FIXTURE = Path(__file__).parents[1] / "fixtures/format_1/support_check.pickle"


def test_format_1_pickle_preserves_options():
    restored = pickle.loads(FIXTURE.read_bytes())
    for runnable in (restored, pickle.loads(pickle.dumps(restored))):
        for answer in (TRUE, FALSE):
            expected = check_support(answer, POLICY, scorer={"nli": 1, "lexical": 2}, threshold=0.4)
            assert runnable.invoke({"answer": answer, "sources": POLICY}) == expected
    assert restored._checker.__getstate__()["threshold"] == 0.4


def test_pickle_contains_only_constructor_options(chat):
    original = CCDSupportCheck(
        scorer={"loss": 1, "lexical": 2}, llm=chat, model_kwargs={"token": "hf_secret"}
    )
    data = pickle.dumps(original)
    modules = {
        value for _, value, _ in pickletools.genops(data) if str(value).startswith("ccd_integrations.")
    }
    assert modules == {
        f"ccd_integrations.{name}"
        for name in ("langchain.support", "support.checker", "langchain.chat_model")
    }
    assert b"hf_secret" not in data
    inputs = {"answer": TRUE, "sources": POLICY}
    assert pickle.loads(data).invoke(inputs) == original.invoke(inputs)


def test_deep_copy_preserves_hub_token():
    copied = copy.deepcopy(CCDSupportCheck(model_kwargs={"token": "hf_secret"}))
    assert copied._checker._load_options.model_kwargs == {"token": "hf_secret"}
