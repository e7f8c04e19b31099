"""Records where a prompt template put the user's question and the documents."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from llama_index.core.base.llms.types import ChatMessage

from ccd_integrations.llama_index.convert import QUESTION_SPAN, SOURCE_SPANS

_PLACEHOLDER = "\ue000variable\ue000"
_SOURCE_VARIABLES = ("context_str", "context_msg")

type Render = Callable[..., list[ChatMessage]]


def mark_variables(
    render: Render, defaults: Mapping[str, Any], arguments: dict[str, Any]
) -> list[ChatMessage]:
    """Return the rendered messages. A span is found by rendering again with a placeholder for its value."""
    messages, values = render(**arguments), {**defaults, **arguments}

    def find_spans(name: str) -> Iterator[tuple[int, list[int]]]:
        value = values.get(name)
        if not isinstance(value, str) or not value.strip():
            return
        marked = render(**arguments | {name: _PLACEHOLDER})
        for index, (message, marked_message) in enumerate(zip(messages, marked, strict=False)):
            start = (marked_message.content or "").find(_PLACEHOLDER)
            if start >= 0 and (message.content or "").startswith(value, start):
                yield index, [start, start + len(value)]

    def set_field(index: int, key: str, value: Any) -> None:
        fields = {**messages[index].additional_kwargs, key: value}
        messages[index] = messages[index].model_copy(update={"additional_kwargs": fields})

    for index, span in list(find_spans("query_str")):
        set_field(index, QUESTION_SPAN, span)
    for index, span in [each for name in _SOURCE_VARIABLES for each in find_spans(name)]:
        set_field(
            index, SOURCE_SPANS, sorted([*messages[index].additional_kwargs.get(SOURCE_SPANS, ()), span])
        )
    return messages
