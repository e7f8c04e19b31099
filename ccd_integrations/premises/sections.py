"""Reads a prompt's labels, such as `Question:`, `<question>` and `### Frage`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from ccd_integrations.text.words import QUESTION_MARK

type Range = tuple[int, int]

_LABEL = re.compile(
    r"^[ \t]*(?:"
    r"(?:#+ *)?\**(?P<colon>[^\W\d][\w'’-]{0,24}(?: [\w'’-]{1,24}){0,5})\** ?(?::\**(?![\d/:])|：)"
    r"|<(?P<tag>/?[^\W\d][\w ]{0,30})>|#+ +(?P<heading>[^\n:]{1,40})$|[-=*_]{3,}[ \t]*$)",
    re.MULTILINE,
)
_QUESTION = re.compile(
    r"(?i)^(?:q|human|user|(?:user|follow.?up) (?:input|message))$|^input$|question|query"
    r"|frage|pregunta|consulta|domanda|pergunta|vraag|pytanie|вопрос|问题|質問|질문"
)
_ANSWER = re.compile(
    r"(?i)^(?:a|ai|assistant|output)$|answer|response|reply"
    r"|antwort|respuesta|réponse|risposta|resposta|antwoord|odpowiedź|ответ|回答|答案|답변"
)
_DOCUMENTS = re.compile(
    r"(?i)conte[xs]t|kontext|documen|dokument|source|passage|excerpt|snippet|контекст|上下文|文档|資料|资料"
)
_SCRATCHPAD = re.compile(r"(?i)^thought$|(?:original|existing|previous) answer")
_HISTORY_MESSAGE = re.compile(r"<message (?:type|role)=[^<>]*+>[^<]*+")  # both frameworks' XML histories
_ROUTER_QUESTION = re.compile(r"^(?>.*?relevant to the question: ')(.+)'$", re.MULTILINE)  # LlamaIndex's


@dataclass(frozen=True)
class Section:
    label: str
    label_start: int
    start: int
    end: int
    """The label's text runs to the next label."""

    @property
    def is_question(self) -> bool:
        return self.start < self.end and bool(_QUESTION.search(self.label))

    @property
    def is_answer(self) -> bool:
        return (
            self.start < self.end and bool(_ANSWER.search(self.label)) and not _SCRATCHPAD.search(self.label)
        )


def split_sections(text: str) -> list[Section]:
    labels = list(_LABEL.finditer(text))
    ends = [*(label.start() for label in labels[1:]), len(text)]
    return [
        Section(
            label["colon"] or label["tag"] or label["heading"] or "",
            label.start(),
            *trim_range(text, label.end(), end),
        )
        for label, end in zip(labels, ends, strict=False)
    ]


def find_labelled_question(text: str, sections: list[Section]) -> Range | None:
    """Return the first paragraph under a question label that opens or closes the prompt."""
    if quoted := _ROUTER_QUESTION.search(text):
        return quoted.span(1)
    found, documents_seen = None, False
    sections = [section for section in sections if section.label and not section.label.startswith("/")]
    for section, following in pairwise([*sections, None]):
        assert section is not None
        if not section.is_question:
            documents_seen = documents_seen or bool(_DOCUMENTS.search(section.label))
            continue
        ending = re.search(r"\n[ \t]*\n|</", text[section.start : section.end])
        span = trim_range(text, section.start, section.start + ending.start() if ending else section.end)
        if following is not None and _DOCUMENTS.search(following.label) and not documents_seen:
            return span  # every later label is inside the documents
        closes_prompt = following is None or (following is sections[-1] and following.start == following.end)
        if closes_prompt or (following is not None and _SCRATCHPAD.search(following.label)):
            found = span
    return found


def find_quoted_lines(text: str, sections: list[Section]) -> Iterator[Range]:
    """Yield what is not the current turn: all up to a history's end, exchanges, and other fields."""
    yield 0, max((match.end() for match in _HISTORY_MESSAGE.finditer(text)), default=0)
    for section, following in pairwise([*sections, None]):
        assert section is not None
        line = text[section.start : section.end].partition("\n")[0]
        is_answered = following is not None and following.is_answer
        is_inline = (
            section.label_start > 0 and text[section.start - 1] == " "
        )  # an email may start with a field
        is_field = is_inline and not (section.is_question or QUESTION_MARK.search(line))
        if is_answered or section.is_answer or is_field:
            yield section.label_start, section.start + len(line)


def trim_range(text: str, start: int, end: int) -> Range:
    part = text[start:end]
    start += len(part) - len(part.lstrip())
    return start, start + len(part.strip())
