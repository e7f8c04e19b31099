"""Types that Python 3.14 and 3.15 introduced, as arguments to both adapters."""

import builtins
from types import MappingProxyType

import pytest
from llama_index.core import PromptTemplate
from pydantic import BaseModel

from ccd_integrations import CCDLLM, CCDChatModel
from ccd_integrations.errors import InputError
from tests.models import SMALL

pytestmark = pytest.mark.smoke

frozen_mapping = getattr(builtins, "frozendict", MappingProxyType)


class Window(BaseModel):
    days: int


type WindowAlias = Window
type NestedAlias = WindowAlias


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
@pytest.mark.parametrize("outer", dict.fromkeys([dict, MappingProxyType, frozen_mapping]))
def test_frozen_schema_gives_the_same_prompt_and_output_as_a_dict(scripted_model, method, outer):
    def invoke(outer, inner):
        days = inner({"type": "integer", "enum": (30,)})
        window = inner({"type": "object", "properties": inner({"days": days}), "required": ["days"]})
        schema = {
            "title": "Reply",
            "type": "object",
            "properties": {"window": window},
            "required": ["window"],
        }
        scripted_model.set_script('{"window":{"days":30,"invented":1}}')
        llm = CCDChatModel(**scripted_model.settings, max_tokens=80)
        return llm.with_structured_output(outer(schema), method=method).invoke("Hi"), scripted_model.prompt

    output, prompt = invoke(outer, frozen_mapping)
    assert output == {"window": {"days": 30}}
    assert prompt == invoke(dict, dict)[1]


@pytest.mark.parametrize("adapter", [CCDChatModel, CCDLLM])
def test_frozen_settings_are_validated(adapter):
    assert adapter.model_validate(frozen_mapping({"model": SMALL, "alpha": 3})).alpha == 3
    with pytest.raises(ValueError, match="'alpah'"):
        adapter.model_validate(frozen_mapping({"model": SMALL, "alpah": 3}))


@pytest.mark.parametrize("alias", [WindowAlias, NestedAlias])
async def test_type_alias_is_accepted_as_a_schema(chat, alias):
    prompt, llm = "The window is 30 days. How many days?", CCDLLM(model=SMALL, max_tokens=60)
    outputs = [
        chat.with_structured_output(alias).invoke(prompt),
        chat.with_structured_output(alias, method="function_calling", max_tokens=60).invoke(prompt),
        llm.structured_predict(alias, PromptTemplate(prompt)),
        await llm.astructured_predict(alias, PromptTemplate(prompt)),
        list(llm.stream_structured_predict(alias, PromptTemplate(prompt)))[-1],
        [output async for output in await llm.astream_structured_predict(alias, PromptTemplate(prompt))][-1],
        llm.as_structured_llm(alias).complete(prompt).raw,
    ]
    assert [output.days for output in outputs] == [30] * len(outputs)


def test_template_string_raises_input_error(scripted_model):
    template = t"Is it {30} days?"
    chat, llm = CCDChatModel(**scripted_model.settings), CCDLLM(**scripted_model.settings)
    for call in (
        lambda: chat.invoke(template),
        lambda: chat.invoke([template]),
        lambda: chat.invoke([("user", template)]),
        lambda: chat.invoke([{"role": "user", "content": template}]),
        lambda: chat.invoke("Hi", question=template),
        lambda: chat.score("Hi", [template]),
        lambda: chat.score("Hi", template),
        lambda: chat.bind_tools([Window], tool_choice=template),
        lambda: llm.complete(template),
        lambda: llm.score(template, ["Yes"]),
    ):
        with pytest.raises(InputError, match="Template"):
            call()
