"""The stream that a request produces: one `Start`, any number of `Delta`s, one `Finish`."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from ccd_integrations.chat.report import Report, create_report
from ccd_integrations.decoding.logprobs import TokenLogprob


@dataclass(frozen=True)
class ToolCallDelta:
    """A call's first delta has its name and id; later ones add to the JSON of its arguments."""

    index: int
    arguments: str
    name: str | None = None
    id: str | None = None


@dataclass(frozen=True)
class Start:
    report: Report


@dataclass(frozen=True)
class Delta:
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCallDelta, ...] = ()
    logprobs: tuple[TokenLogprob, ...] = ()


@dataclass(frozen=True)
class Finish:
    reason: str
    """`stop`, `length` or `tool_calls`."""
    input_tokens: int
    output_tokens: int


type Event = Start | Delta | Finish


@dataclass
class Reply:
    """The accumulated events of a reply."""

    report: Report = field(default_factory=create_report)
    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCallDelta] = field(default_factory=list)
    logprobs: list[TokenLogprob] = field(default_factory=list)
    finish: Finish | None = None

    @classmethod
    def from_events(cls, events: Iterable[Event]) -> Reply:
        reply = cls()
        for event in events:
            reply.add(event)
        return reply

    def add(self, event: Event) -> None:
        if isinstance(event, Start):
            self.report = event.report
        elif isinstance(event, Finish):
            self.finish = event
        else:
            self.text += event.text
            self.reasoning += event.reasoning
            self.logprobs += event.logprobs
            for call in event.tool_calls:
                if call.index == len(self.tool_calls):
                    self.tool_calls.append(call)
                else:
                    previous = self.tool_calls[call.index]
                    self.tool_calls[call.index] = replace(
                        previous, arguments=previous.arguments + call.arguments
                    )
