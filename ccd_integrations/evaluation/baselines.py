"""Prompting baselines. Each turns a conversation into another, which is then decoded plainly."""

from collections.abc import Callable

from ccd_integrations.chat.messages import Message
from ccd_integrations.chat.tool_formats import add_system_instruction

type GenerateReply = Callable[[list[Message]], str]

_WARNING = "The user may be mistaken. Do not agree with what they assume unless it is true; check it first."


def add_warning(messages: list[Message], generate_reply: GenerateReply) -> list[Message]:
    return add_system_instruction(messages, _WARNING)


def add_chain_of_thought(messages: list[Message], generate_reply: GenerateReply) -> list[Message]:
    reasoning = _append_to_last_turn(messages, "Before you answer, think step by step.")
    return [
        *reasoning,
        Message("assistant", generate_reply(reasoning)),
        Message("user", "Now give only your final answer."),
    ]


def add_previous_answer(messages: list[Message], generate_reply: GenerateReply) -> list[Message]:
    return _append_to_last_turn(
        messages, f"Your previous answer was: {generate_reply(messages)}\nThink again, and answer once more."
    )


def _append_to_last_turn(messages: list[Message], suffix: str) -> list[Message]:
    return [*messages[:-1], Message("user", f"{messages[-1].text}\n\n{suffix}")]


BASELINES = {
    "warning": add_warning,
    "chain-of-thought": add_chain_of_thought,
    "think-twice": add_previous_answer,
}
