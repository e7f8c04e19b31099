"""Unusual values either work or raise `InputError`."""

from datetime import date

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage

from ccd_integrations import CCDLLM, CCDChatModel
from ccd_integrations.errors import InputError

SURROGATE = "half \ud83d"


def build_response_format(**schema):
    return {"type": "json_schema", "json_schema": {"schema": schema}}


@pytest.fixture(params=["langchain", "llama_index"])
def send_tool_history(request, scripted_model):
    def send(arguments, name="book", call_id="1", result="Booked."):
        if request.param == "langchain":
            call = AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": call_id}])
            messages = [HumanMessage("Book it."), call, ToolMessage(result, tool_call_id=call_id)]
            return CCDChatModel(**scripted_model.settings).invoke(messages)
        block = ToolCallBlock(tool_name=name, tool_kwargs=arguments, tool_call_id=call_id)
        messages = [
            ChatMessage(content="Book it."),
            ChatMessage(role="assistant", blocks=[block]),
            ChatMessage(role="tool", content=result, additional_kwargs={"tool_call_id": call_id}),
        ]
        return CCDLLM(**scripted_model.settings).chat(messages)

    return send


@pytest.mark.parametrize(
    "call",
    [
        {"stop": [SURROGATE]},
        {"question": SURROGATE},
        {"neutral_question": SURROGATE},
        {"tools": [{"name": SURROGATE}]},
        {"tools": [{"name": "book", "description": SURROGATE}]},
        {"tools": [{"name": "book", "parameters": 3}]},
        {"tools": 3},
        {"response_format": build_response_format(enum=[SURROGATE])},
        {"response_format": build_response_format(enum=[object()])},
    ],
)
def test_invalid_argument_raises_input_error(scripted, call):
    with pytest.raises(InputError) as raised:
        scripted.invoke("Hi", **call)
    str(raised.value).encode()  # printable


@pytest.mark.parametrize(
    "fields",
    [
        {"arguments": {"guest": SURROGATE}},
        {"arguments": {SURROGATE: 1}},
        {"arguments": {"guest": object()}},
        {"name": SURROGATE},
        {"call_id": SURROGATE},
        {"result": SURROGATE},
    ],
)
def test_invalid_tool_history_raises_input_error(send_tool_history, fields):
    with pytest.raises(InputError, match=r"Unicode|JSON"):
        send_tool_history(**{"arguments": {}} | fields)


def test_date_in_tool_arguments_is_serialized(send_tool_history, scripted_model):
    send_tool_history({"days": [date(2027, 3, 4)]})
    assert '{"days": ["2027-03-04"]}' in scripted_model.prompt


def test_date_in_schema_is_serialized(scripted):
    response_format = build_response_format(enum=[date(2027, 3, 4)])
    assert scripted.invoke("When?", response_format=response_format).text == '"2027-03-04"'


def test_lone_surrogate_in_token_counting_or_scoring_raises_input_error(scripted_model):
    chat, llm = CCDChatModel(**scripted_model.settings), CCDLLM(**scripted_model.settings)
    for call in (
        lambda: chat.get_num_tokens(SURROGATE),
        lambda: chat.get_num_tokens_from_messages([HumanMessage(SURROGATE)]),
        lambda: chat.score("Hi", [SURROGATE]),
        lambda: chat.neutralize(SURROGATE),
        lambda: llm.metadata.tokenizer(SURROGATE),
        lambda: llm.complete(SURROGATE, formatted=True),
    ):
        with pytest.raises(InputError, match="Unicode"):
            call()


def test_none_text_block_is_skipped(scripted_model):
    llm = CCDChatModel(**scripted_model.settings)
    result = {"type": "tool_result", "tool_use_id": "1", "content": None}
    llm.invoke([HumanMessage([result, {"type": "text", "text": None}, {"type": "text", "text": "Hi"}])])
    assert "Hi" in scripted_model.prompt and "None" not in scripted_model.prompt
    with pytest.raises(InputError, match="got int"):
        llm.invoke([HumanMessage([{"type": "text", "text": 3}])])


def test_score_rejects_a_string_as_continuations(scripted):
    with pytest.raises(InputError, match="continuations must be a list of str, got str"):
        scripted.llm.score("hi", "yes")


@pytest.mark.parametrize("messages", [["Hi"], [{"role": "user", "content": "Hi"}]])
def test_llama_index_score_rejects_other_message_types(scripted_model, messages):
    llm = CCDLLM(**scripted_model.settings)
    with pytest.raises(InputError, match="ChatMessage"):
        llm.score(messages, ["Yes"])
