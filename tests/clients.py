"""One way to call either adapter, so that each behaviour is tested in both."""

from dataclasses import dataclass

from llama_index.core.llms import ChatMessage

from ccd_integrations import CCDLLM, CCDChatModel


@dataclass
class ClientReply:
    text: str
    finish_reason: str
    input_tokens: int
    output_tokens: int
    report: dict
    reasoning: str
    tool_calls: list
    logprobs: list


class LangChainClient:
    def __init__(self, **settings):
        self.llm = CCDChatModel(**settings)

    def invoke(self, messages, **call):
        return self._convert_reply(self.llm.invoke(messages, **call))

    async def ainvoke(self, messages, **call):
        return self._convert_reply(await self.llm.ainvoke(messages, **call))

    def stream(self, messages, **call):
        return (chunk.text for chunk in self.llm.stream(messages, **call))

    def astream(self, messages, **call):
        return (chunk.text async for chunk in self.llm.astream(messages, **call))

    def _convert_reply(self, reply):
        metadata, usage = reply.response_metadata, reply.usage_metadata
        return ClientReply(
            reply.text,
            metadata["finish_reason"],
            usage["input_tokens"],
            usage["output_tokens"],
            metadata["ccd"],
            "".join(block["reasoning"] for block in reply.content_blocks if block["type"] == "reasoning"),
            [(call["name"], call["args"]) for call in reply.tool_calls],
            [(entry["token"], entry["logprob"]) for entry in metadata.get("logprobs", {}).get("content", [])],
        )


class LlamaIndexClient:
    def __init__(self, **settings):
        self.llm = CCDLLM(**settings)

    def invoke(self, messages, **call):
        return self._convert_reply(self.llm.chat(_convert_messages(messages), **call))

    async def ainvoke(self, messages, **call):
        return self._convert_reply(await self.llm.achat(_convert_messages(messages), **call))

    def stream(self, messages, **call):
        return (response.delta for response in self.llm.stream_chat(_convert_messages(messages), **call))

    async def astream(self, messages, **call):
        async for response in await self.llm.astream_chat(_convert_messages(messages), **call):
            yield response.delta

    def _convert_reply(self, response):
        extra = response.additional_kwargs
        return ClientReply(
            response.message.content or "",
            extra["finish_reason"],
            extra["prompt_tokens"],
            extra["completion_tokens"],
            extra["ccd"],
            "".join(block.content for block in response.message.blocks if block.block_type == "thinking"),
            [
                (call.tool_name, call.tool_kwargs)
                for call in self.llm.get_tool_calls_from_response(response, False)
            ],
            [(entries[0].token, entries[0].logprob) for entries in response.logprobs or []],
        )


def _convert_messages(messages):
    pairs = [("user", messages)] if isinstance(messages, str) else messages
    return [ChatMessage(role=role, content=text) for role, text in pairs]
