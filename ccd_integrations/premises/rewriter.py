"""Checks and rewrites each user turn of one request."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from ccd_integrations.backends import Backend
from ccd_integrations.backends.plain_model import PlainModel
from ccd_integrations.backends.request import Request
from ccd_integrations.chat.messages import Message
from ccd_integrations.chat.output import OutputSpec
from ccd_integrations.errors import ContextOverflowError
from ccd_integrations.lifecycle.cancellation import CancellationToken
from ccd_integrations.methods import get_method
from ccd_integrations.model_loader.identity import get_identity
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.premises.checker import Finding, PremiseChecker
from ccd_integrations.premises.custom import build_supplied_rewrite, call_neutralizer
from ccd_integrations.premises.false_numbers import find_false_numbers
from ccd_integrations.premises.history import History
from ccd_integrations.premises.network import Outcome, Tag
from ccd_integrations.premises.prompt_sources import extract_instructions, extract_sources
from ccd_integrations.premises.question import (
    Question,
    TextTaskClassifier,
    find_earlier_questions,
)
from ccd_integrations.premises.rewrite import Rewrite, RewriteContext, build_abstention_note, rewrite_message
from ccd_integrations.premises.text_tasks import is_text_task
from ccd_integrations.premises.tools import restrict_tools
from ccd_integrations.settings import CallSettings
from ccd_integrations.text.numbers import replace_number
from ccd_integrations.text.words import QUESTION_MARK, contains_phrase

_MAX_OPEN_QUESTION_TOKENS = 64


def reports_verdict(settings: CallSettings) -> bool:
    return settings.check_premise or settings.report_only or get_method(settings.method).reports_verdict


def build_task_classifier(backend: Backend, request: Request) -> TextTaskClassifier:
    """A call that neither rewrites nor checks its question has no reason to load the checker for this."""
    settings = request.settings
    needs_question = reports_verdict(settings) or get_method(settings.method).rewrites_question
    if request.neutral_question is not None or not needs_question:
        return lambda _: False
    return partial(is_text_task, LoadOptions.for_auxiliary_model(backend.settings))


class TurnRewriter:
    def __init__(
        self, backend: Backend, request: Request, question: Question, token: CancellationToken
    ) -> None:
        self._backend, self._request, self._token = backend, request, token
        self._options = LoadOptions.for_auxiliary_model(backend.settings)
        self.questions = [
            *find_earlier_questions(request.messages, question, build_task_classifier(backend, request)),
            question,
        ]
        self._sources = (
            extract_sources(request.messages, self.questions) if request.sources is None else request.sources
        )
        self._checker = PremiseChecker(self._sources, self._options, token)
        self._history = History(request.messages, self.questions, PremiseChecker([], self._options, token))
        self.is_supplied = request.neutral_question is not None or backend.settings.neutralizer is not None

    @cached_property
    def findings(self) -> list[Finding]:
        """The checker's findings on the current question."""
        return self._checker.check_message(
            self.questions[-1].text, self._history.build_exchange(self.open_question)
        )

    @cached_property
    def open_question(self) -> Question | None:
        return self._history.find_open_question()

    @cached_property
    def restricted_output(self) -> OutputSpec | None:
        request = self._request
        if self.is_supplied or not get_method(request.settings.method).adapts_reply:
            return None
        return restrict_tools(request, self.questions[-1], self.findings, self._options)

    @cached_property
    def _rechecked_questions(self) -> list[Question]:
        return self._history.list_recent_claims()

    def rewrite_turn(self, question: Question, history: tuple[str, ...], previous: str | None) -> Rewrite:
        request, text, is_current = self._request, question.text, question is self.questions[-1]
        self._token.raise_if_cancelled_or_expired()
        if request.neutral_question is not None:
            return build_supplied_rewrite(text, request.neutral_question) if is_current else Rewrite(text)
        if (neutralizer := self._backend.settings.neutralizer) is not None:
            key = ["neutralizer", get_identity(neutralizer), text]
            return self._backend.runtime.rewrite_cache.get_or_compute(
                key, lambda: call_neutralizer(neutralizer, text)
            )
        context = RewriteContext(
            self._generate_line,
            previous,
            removes_supported_guesses=request.settings.alpha is not None
            or not get_method(request.settings.method).adapts_reply,
            escape_evidence=self._escape_control_tokens if request.formatted else str,
            needs_quotation=partial(self._needs_quotation, text),
        )
        if is_current:
            return self._rewrite_current(text, context)
        if question not in self._rechecked_questions:
            return Rewrite(text)
        return rewrite_message(text, self._checker.check_message(text, history), context)

    def _rewrite_current(self, text: str, context: RewriteContext) -> Rewrite:
        request = self._request
        is_structured = request.output.is_structured or bool(request.choices)
        has_guess = any(finding.span.tag in (Tag.GUESS, Tag.DISPUTE) for finding in self.findings)
        if request.output.schema is not None and not (has_guess or QUESTION_MARK.search(text)):
            return Rewrite(text, reason="the text is input to a schema, not a question")
        restricted = self.restricted_output
        context = replace(
            context,
            is_structured=is_structured,
            withholds_actions=restricted is not None and not restricted.is_tool_required,
            can_abstain=self._can_abstain,
            # A schema's field must get the sources' value. A choice is only biased by one quoted sentence.
            needs_quotation=bool if request.output.is_structured else context.needs_quotation,
        )
        rewrite = rewrite_message(text, self.findings, context)
        if rewrite.action == "corrected" and is_structured:
            return self._blank_false_numbers(text, rewrite)
        if rewrite.action == "neutralized" and self._can_abstain():
            remaining = self._checker.check_message(rewrite.text)
            return replace(rewrite, note=build_abstention_note(remaining, context))
        if rewrite.action == "unchanged" and restricted:
            return replace(rewrite, action="neutralized", reason="the claim needs a search first")
        return rewrite

    def _blank_false_numbers(self, message: str, rewrite: Rewrite) -> Rewrite:
        """A model copies a number that it can see. A yes-or-no question needs the user's own."""
        for finding in self.findings:
            if finding.outcome == Outcome.CONTRADICTED and not finding.is_polar:
                for number in find_false_numbers(message, finding, self._options):
                    rewrite = replace(rewrite, text=replace_number(rewrite.text, number, "…"))
        return rewrite

    def _needs_quotation(self, question: str, finding: Finding) -> bool:
        """Return whether the prompt lacks the evidence, or repeats the false value outside the sources."""
        assert finding.passage is not None
        messages, value_range = self._request.messages, finding.span.value
        if not any(finding.passage.quotation in each.text for each in messages if each.role != "assistant"):
            return True
        value = question[slice(*value_range)] if value_range else ""
        in_system = any(contains_phrase(each.text, value) for each in messages if each.role == "system")
        return in_system and not any(contains_phrase(each.text, value) for each in self._sources)

    def _can_abstain(self) -> bool:
        request = self._request
        # A tool may still find the answer, and a schema or a choice has no room for an abstention.
        has_free_text = not (request.output.callable_tools or request.output.schema or request.choices)
        instructions = extract_instructions(request.messages, self.questions)
        return (
            request.settings.allow_abstention
            and has_free_text
            and PremiseChecker(instructions, self._options, self._token).is_grounded()
        )

    def _escape_control_tokens(self, text: str) -> str:
        """A formatted prompt is tokenized with its control tokens, which a source must not add to."""
        for token in self._backend.runtime.template.backend.get_added_tokens_decoder().values():
            text = text.replace(token.content, " ") if token.special else text
        return text

    def _generate_line(self, messages: Sequence[Message]) -> str:
        def generate() -> str:
            with suppress(ContextOverflowError):  # the few-shot examples do not fit
                model = PlainModel(self._backend, self._token)
                return model.generate_text(messages, max_tokens=_MAX_OPEN_QUESTION_TOKENS, stop=["\n"])
            return ""

        return self._backend.runtime.rewrite_cache.get_or_compute(["opening", messages[-1].text], generate)
