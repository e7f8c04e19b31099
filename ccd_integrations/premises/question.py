"""Finds the user's question, and the previous turn that it may refer to."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from ccd_integrations.chat.messages import Message
from ccd_integrations.errors import InputError
from ccd_integrations.premises.locator import Location, locate_question
from ccd_integrations.premises.sections import (
    Range,
    Section,
    find_labelled_question,
    find_quoted_lines,
    split_sections,
    trim_range,
)
from ccd_integrations.premises.text_tasks import find_task_opening
from ccd_integrations.text.words import QUESTION_MARK, extract_terms

NO_QUESTION = "no question was found among the instructions and documents"

# How LlamaIndex's ReAct agent and LangChain's refine chain start what they send in the user's role.
_FRAMEWORK_PREFIXES = ("Observation:", "Error while parsing the output", "We have the opportunity to refine")
_MARKUP_OPENERS = ("{", "<", "[")
_MIN_COPY_WORDS = 3
_MIN_SENTENCE_LENGTH = 12  # characters; shorter segments are labels and markup
_NEGLIGIBLE_PROBABILITY, _CONFIDENT_THRESHOLD = 0.05, 0.8
_TASK_THRESHOLD, _INLINE_SOURCE_THRESHOLD = 0.7, 0.9

type TextTaskClassifier = Callable[[str], bool]
"""Whether an instruction has the model translate, summarize or grade a text."""


@dataclass(frozen=True)
class Question:
    turn: int
    start: int
    end: int
    text: str
    instructions: Sequence[Range] = field(default=(), compare=False)
    """The application's wording around it in its message, which is not evidence."""


def find_question(
    messages: Sequence[Message], exact: str | None, is_text_task: TextTaskClassifier = lambda _: False
) -> Question | None:
    if exact is not None:
        for turn in sorted(range(len(messages)), key=lambda turn: (messages[turn].role != "user", -turn)):
            if exact.strip() and exact in messages[turn].text:
                start = _find_occurrence(messages[turn], exact)
                return Question(turn, start, start + len(exact), exact)
        raise InputError(f"question={exact[:80]!r} is not in any message.")
    turns = list_user_turns(messages)
    system_text = "\n\n".join(message.text for message in messages if message.role == "system")
    if not turns or _opens_with_task(system_text, is_text_task):
        return None
    return _locate_in_turn(messages, turns[-1], system_text, is_text_task)


def find_earlier_questions(
    messages: Sequence[Message], current: Question, is_text_task: TextTaskClassifier
) -> list[Question]:
    """The system prompt is not read: a retriever changes it on each turn, which would defeat the cache."""
    turns = [turn for turn in list_user_turns(messages) if turn < current.turn]
    return [question for turn in turns if (question := _locate_in_turn(messages, turn, "", is_text_task))]


def list_user_turns(messages: Sequence[Message]) -> list[int]:
    """Return the indices of what the user sent. Frameworks, tools and agents also speak in that role."""
    turns = list[int]()
    follows_reply = has_unnamed_user = False
    for turn, message in enumerate(messages):
        is_feedback = follows_reply and message.text.lstrip().startswith(_FRAMEWORK_PREFIXES)
        # A supervisor names its agents, not the user. In a group chat every speaker has a name.
        is_report = has_unnamed_user and bool(message.name)
        if message.role == "user" and not (is_feedback or is_report or _has_only_sources(message)):
            turns.append(turn)
            has_unnamed_user = has_unnamed_user or not message.name
        follows_reply = message.role == "assistant" or is_feedback
    return turns


def get_history(
    messages: Sequence[Message], previous: Question | None, question: Question
) -> tuple[str, ...]:
    """Return the previous question and its answer, if `question` directly follows an answer."""
    answer = messages[question.turn - 1]
    has_answer = previous is not None and answer.role == "assistant"
    return (previous.text, answer.text) if previous and has_answer else ()


def find_copies(message: Message, question: Question) -> list[tuple[int, int]]:
    """Return where a template put `question`, outside any text that is known to be a document."""
    # A few words, such as "No.", also occur by chance.
    if message.role in ("tool", "assistant") or len(extract_terms(question.text)) < _MIN_COPY_WORDS:
        return []
    return [
        match.span()
        for match in re.finditer(re.escape(question.text), message.text)
        if not any(start <= match.start() < end for start, end in message.source_spans)
    ]


def _has_only_sources(message: Message) -> bool:
    """Return whether `message` is only documents or a tool's result, without the user's words."""
    if message.question_span or "\n" not in message.text.strip():
        return False
    location = locate_question("", message.text)
    return location.probability < _NEGLIGIBLE_PROBABILITY and location.task_probability < 0.5


def _locate_in_turn(
    messages: Sequence[Message], turn: int, system_text: str, is_text_task: TextTaskClassifier
) -> Question | None:
    """Trust the framework's variable most, then a label, then the network."""
    text, sections = messages[turn].text, split_sections(messages[turn].text)
    if marked := messages[turn].question_span:
        is_material = _is_material(text, marked, sections, is_text_task)
        return None if is_material else Question(turn, *marked, text[slice(*marked)])
    location = _locate_unquoted(system_text, text, sections)
    start, end = location.span
    if labelled := find_labelled_question(text, sections):
        # The network may extend the label's first paragraph, up to the next label.
        limit = next((each.end for each in sections if each.start == start == labelled[0]), 0)
        start, end = labelled[0], max(labelled[1], min(end, limit))
    elif _is_plain_line(text.strip()) and text.rstrip().endswith(":"):
        return None  # a closing cue
    elif _is_plain_line(text.strip()) and location.source_probability < _INLINE_SOURCE_THRESHOLD:
        start, end = trim_range(text, 0, len(text))  # a cut would turn the user's words into a source
    elif location.probability < _CONFIDENT_THRESHOLD:
        return None
    instructions = [each for each in location.instructions if each[1] <= start or end <= each[0]]
    if not labelled:
        wording = [system_text[slice(*each)] for each in location.system_instructions]
        wording += [text[slice(*each)] for each in instructions]
        if _has_task(text[:start], wording, location, is_text_task):
            return None
    if not sections and len(text) < len(system_text) and not text.lstrip().startswith(_MARKUP_OPENERS):
        return Question(turn, *trim_range(text, 0, len(text)), text.strip())  # the documents are elsewhere
    return Question(turn, start, end, text[start:end], instructions)


def _locate_unquoted(system_text: str, text: str, sections: list[Section]) -> Location:
    """Avoid quoted lines, unless only they ask something and no answer ends the prompt."""
    location = locate_question(system_text, text, list(find_quoted_lines(text, sections)))
    if location.probability > _CONFIDENT_THRESHOLD or (sections and sections[-1].is_answer):
        return location
    quoted = locate_question(system_text, text)
    asks = QUESTION_MARK.search(text, *quoted.span) and quoted.task_probability < _NEGLIGIBLE_PROBABILITY
    return quoted if asks else location


def _is_plain_line(text: str) -> bool:
    return bool(text) and "\n" not in text and not text.startswith(_MARKUP_OPENERS)


def _has_task(prefix: str, wording: list[str], location: Location, is_text_task: TextTaskClassifier) -> bool:
    """Alone, the classifier takes many RAG prompts for tasks. So the prefix or the locator must agree."""
    if _opens_with_task(prefix, is_text_task):
        return True
    sentences = " ".join(each for each in wording if len(each) >= _MIN_SENTENCE_LENGTH)
    return location.task_probability > _TASK_THRESHOLD and bool(sentences) and is_text_task(sentences)


def _opens_with_task(text: str, is_text_task: TextTaskClassifier) -> bool:
    opening = find_task_opening(text)
    return opening is not None and is_text_task(opening)


def _is_material(text: str, marked: Range, sections: list[Section], is_text_task: TextTaskClassifier) -> bool:
    """Evaluators pass the answer under test, or a whole exchange, in the question's variable."""
    own = next((each for each in sections if each.start == marked[0]), None)
    has_answer = any(
        after.is_answer and marked[0] < each.end <= marked[1] for each, after in pairwise(sections)
    )
    return has_answer or bool(
        own and own.label and not own.is_question and _opens_with_task(text, is_text_task)
    )


def _find_occurrence(message: Message, exact: str) -> int:
    """Prefer the question's own position to that of a copy in a document."""
    located = _locate_in_turn([message], 0, "", lambda _: False)
    start = message.text.find(exact, located.start, located.end) if located else -1
    return start if start >= 0 else message.text.rfind(exact)
