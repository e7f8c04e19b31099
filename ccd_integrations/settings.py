"""The settings shared by both adapters and the command."""

import difflib
import os
import pkgutil
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    SecretStr,
    ValidationError,
    field_serializer,
    field_validator,
    model_validator,
)

from ccd_integrations.errors import InputError
from ccd_integrations.foreign_arguments import translate_arguments

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DEFAULT_MAX_TOKENS = 1024

_SECRET_MODEL_KWARGS = ("token", "use_auth_token", "proxies")

# Per-call settings that disable every protection.
UNPROTECTED_SETTINGS = {
    "method": "plain",
    "revise": "none",
    "check_premise": False,
    "report_only": False,
    "intervention_strength": 0.0,
}
Revise = Literal["none", "chain-of-verification", "self-reflection", "span-refinement"]


class Tag(Enum):
    """Field metadata, from which cache keys and other lists of settings are derived."""

    SELECTS_MODEL = auto()
    """Adapters with equal values share their loaded weights."""
    SELECTS_SERVER = auto()
    NO_EFFECT_ON_REPLY = auto()
    """Omitted from cache keys."""
    NAMES_FILE = auto()
    """Cache keys cover the file's content."""
    NAMES_AUXILIARY_MODEL = auto()
    """Cache keys cover the directory's content, or the hub commit."""
    FINAL_REPLY_ONLY = auto()
    """Reset to the default for a revision's intermediate steps."""
    APPLIES_TO_WRAPPED_MODEL = auto()
    """A wrapped model's adapter refuses the others, or passes them on if a call has them."""
    NEEDS_LOGITS = auto()


@cache
def list_methods() -> dict[str, str]:
    """Map each method's name to its module in `methods/`, without importing torch."""
    modules = [module.name for module in pkgutil.iter_modules([Path(__file__).with_name("methods")])]
    return {
        name.replace("_plus_", "+").replace("_", "-"): name for name in modules if not name.startswith("_")
    }


class CallSettings(BaseModel):
    """Settings that can also be given per call."""

    model_config = ConfigDict(allow_inf_nan=False)

    method: Annotated[str, Tag.APPLIES_TO_WRAPPED_MODEL] = "ccd"
    """`ccd` is safe when the user is right; `ccd-paper` is the published formula; `neutral` only rewrites."""
    alpha: Annotated[float | None, Tag.NEEDS_LOGITS] = Field(default=None, ge=0)
    """Contrast strength. By default `ccd` contrasts only a false value that the rewrite keeps."""
    beta: Annotated[float | None, Tag.NEEDS_LOGITS] = Field(default=None, ge=0, le=1)
    """Only tokens with at least `beta` times the top probability are contrasted. 0.2 for `ccd`."""
    dola_layers: Literal["high", "low"] | Annotated[list[NonNegativeInt], Field(min_length=1)] = "high"
    """The candidate early layers of `dola`: every second layer of that half, or a list of indices."""
    intervention: Annotated[str | None, Tag.NAMES_FILE, Tag.NEEDS_LOGITS] = None
    """A file from `fit_intervention`, which shifts attention heads under any method."""
    intervention_strength: float = 1.0
    """The size of that shift in standard deviations. Zero disables it."""
    revise: Annotated[Revise, Tag.FINAL_REPLY_ONLY, Tag.APPLIES_TO_WRAPPED_MODEL] = "none"
    """Have the model check a draft before it answers, under any method."""
    max_tokens: int | None = Field(default=None, ge=1)
    """The maximum reply length: 1,024 tokens by default, clamped to the remaining context window."""
    temperature: float = Field(default=0.0, ge=0)
    """Zero is greedy."""
    top_p: float = Field(default=1.0, gt=0, le=1)
    """Sample from the most probable tokens, up to this cumulative probability."""
    top_k: int | None = Field(default=None, ge=0)
    """Sample from this many tokens; zero or `None` means all."""
    repetition_penalty: float = Field(default=1.0, gt=0)
    """Above 1, tokens already in the prompt or reply become less likely."""
    seed: int | None = None
    """Makes sampling repeatable."""
    stop: Annotated[list[Annotated[str, Field(min_length=1)]] | None, Tag.FINAL_REPLY_ONLY] = None
    """The reply ends before the first of these strings."""
    logprobs: bool = False
    """Return each token's log-probability, after the contrast and before temperature."""
    top_logprobs: int | None = Field(default=None, ge=0, le=100)
    """Also return this many alternatives for each token."""
    check_premise: Annotated[bool, Tag.FINAL_REPLY_ONLY, Tag.APPLIES_TO_WRAPPED_MODEL] = False
    """Add the verdict on the user's premise to the report. `ccd` always does."""
    report_only: Annotated[bool, Tag.APPLIES_TO_WRAPPED_MODEL] = False
    """Check and report, but decode the prompt as it was sent."""
    allow_abstention: Annotated[bool, Tag.APPLIES_TO_WRAPPED_MODEL] = True
    """If the prompt says to answer from the documents and they lack the answer, have the reply say so."""
    timeout: Annotated[float | None, Tag.NO_EFFECT_ON_REPLY] = Field(default=None, gt=0)
    """Seconds for a whole call, not counting the first load of the weights."""

    @property
    def has_intervention(self) -> bool:
        return self.intervention is not None and self.intervention_strength != 0

    @field_validator("method")
    @classmethod
    def _validate_method(cls, value: str) -> str:
        if value not in list_methods():
            raise ValueError(f"must be one of {', '.join(list_methods())}, got {value!r}")
        return value

    @field_validator("stop", mode="before")
    @classmethod
    def _convert_stop_to_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator(
        "model", "tokenizer", "amateur", "draft_model", "intervention", mode="before", check_fields=False
    )
    @classmethod
    def _convert_path_to_str(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value


class Settings(CallSettings):
    model_config = ConfigDict(
        arbitrary_types_allowed=True, protected_namespaces=(), hide_input_in_errors=True
    )
    wraps_model: ClassVar[bool] = False

    model: Annotated[Any, Tag.SELECTS_MODEL, Tag.APPLIES_TO_WRAPPED_MODEL] = DEFAULT_MODEL
    """A hub id, a directory, a loaded transformers model, or the same framework's chat model to wrap."""
    tokenizer: Annotated[Any, Tag.SELECTS_MODEL] = Field(default=None, repr=False)
    """A hub id, directory or loaded tokenizer. Needed with a loaded model."""
    neutralizer: Annotated[Any, Tag.APPLIES_TO_WRAPPED_MODEL] = Field(default=None, repr=False)
    """A `str -> str` callable, LangChain Runnable or chat model, or LlamaIndex LLM. Built in by default."""
    amateur: Annotated[str | None, Tag.NAMES_AUXILIARY_MODEL, Tag.NEEDS_LOGITS] = None
    """For `cd`: the hub id or directory of a smaller model with the same tokenizer."""
    draft_model: Annotated[str | None, Tag.NO_EFFECT_ON_REPLY] = "auto"
    """A much smaller model with the same tokenizer, for speed alone. `auto` has one for SmolLM2 on a CPU."""
    device: Annotated[str | None, Tag.SELECTS_MODEL, Tag.APPLIES_TO_WRAPPED_MODEL] = None
    """CUDA, then MPS, then CPU by default. A loaded model stays where it is."""
    dtype: Annotated[Literal["float32", "bfloat16", "float16", "int8"] | None, Tag.SELECTS_MODEL] = None
    """By default bfloat16 on a GPU, and 16-bit weights on a CPU. `int8` is for a CPU."""
    model_kwargs: Annotated[dict[str, Any], Tag.SELECTS_MODEL, Tag.APPLIES_TO_WRAPPED_MODEL] = Field(
        default_factory=dict, repr=False
    )
    """Passed to `from_pretrained`."""
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Passed to the chat template, such as `enable_thinking`."""
    context_window: Annotated[int | None, Tag.NO_EFFECT_ON_REPLY] = Field(default=None, ge=1)
    """The window that the frameworks fit their prompts to, if it should be less than the model's."""
    response_format: dict[str, Any] | None = None
    """The default for calls, in OpenAI's form."""
    base_url: Annotated[str | None, Tag.SELECTS_SERVER] = None
    """Decode on this vLLM or llama.cpp server. `model` then names the tokenizer."""
    api_key: Annotated[SecretStr | None, Tag.SELECTS_SERVER, Tag.NO_EFFECT_ON_REPLY] = Field(
        default=None, exclude=True, repr=False
    )
    """Sent to the server as a bearer token."""
    max_retries: Annotated[int, Tag.SELECTS_SERVER, Tag.NO_EFFECT_ON_REPLY] = Field(default=2, ge=0, le=10)
    """The maximum number of retries of a failed request to the server."""

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_settings(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        values = translate_arguments(values, cls.model_fields)
        if problem := _describe_unknown_setting(values, [*cls.model_fields, "class_name"]):
            raise ValueError(problem)
        return values

    @field_validator("device", "dtype", mode="before")
    @classmethod
    def _convert_torch_object_to_name(cls, value: Any) -> Any:
        return None if value in (None, "auto") else str(value).removeprefix("torch.")

    @field_validator("base_url")
    @classmethod
    def _validate_base_url(cls, value: str | None) -> str | None:
        parts = urlsplit(value or "")
        if value is not None and not (parts.scheme in ("http", "https") and parts.hostname):
            raise ValueError("must be an http:// or https:// address")
        if "@" in parts.netloc or parts.query:  # addresses appear in traces and errors
            raise ValueError("must contain no password or query; use api_key=")
        return value

    @field_validator("neutralizer")
    @classmethod
    def _validate_neutralizer(cls, value: Any) -> Any:
        if not (value is None or callable(value) or hasattr(value, "invoke") or hasattr(value, "chat")):
            raise ValueError("must be a callable, a LangChain Runnable or a LlamaIndex LLM")
        return value

    @model_validator(mode="after")
    def _validate_loaded_model(self) -> Self:
        if not (isinstance(self.model, str) or self.wraps_model):
            if not hasattr(self.model, "save_pretrained"):
                raise ValueError(
                    "model must be a hub id, a directory, a loaded transformers model, or a chat model of "
                    f"the same framework with nothing bound to it, got {type(self.model).__name__}"
                )
            if self.tokenizer is None:
                raise ValueError("a loaded model needs tokenizer= as well")
        return self

    @field_serializer("model_kwargs")
    def _serialize_model_kwargs(self, model_kwargs: dict[str, Any]) -> dict[str, Any]:
        return {
            name: str(value).removeprefix("torch.") if type(value).__module__ == "torch" else value
            for name, value in remove_secrets(model_kwargs).items()
        }

    @property
    def model_name(self) -> str:
        if isinstance(self.model, str):
            return self.model
        return getattr(self.model, "name_or_path", "") or type(self.model).__name__

    def get_tagged_values(self, tag: Tag) -> dict[str, Any]:
        return {name: getattr(self, name) for name in get_tagged_defaults(tag)}

    def get_reply_settings(self) -> dict[str, Any]:
        """Return the settings that can change a reply, without secrets."""
        ignored = get_tagged_defaults(Tag.NO_EFFECT_ON_REPLY)
        values = {name: getattr(self, name) for name in Settings.model_fields if name not in ignored}
        return values | {"model_kwargs": remove_secrets(self.model_kwargs)}

    def merge_call_settings(self, overrides: Mapping[str, Any]) -> CallSettings:
        """Return these settings with a call's `overrides` applied. `None` keeps a setting."""
        for name in overrides:
            if name in Settings.model_fields and name not in CallSettings.model_fields:
                raise InputError(f"{name} cannot be set for one call; pass it to the constructor.")
        if problem := _describe_unknown_setting(overrides, CallSettings.model_fields):
            raise InputError(problem)
        values = {name: getattr(self, name) for name in CallSettings.model_fields}
        try:
            return CallSettings(
                **values | {name: value for name, value in overrides.items() if value is not None}
            )
        except ValidationError as error:
            raise InputError(describe_invalid(error)) from None

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        shared = {id(part): part for part in (self.model, self.tokenizer, self.neutralizer)}
        return super().__deepcopy__({**(memo or {}), **shared})


@cache
def get_tagged_defaults(tag: Tag) -> dict[str, Any]:
    fields = Settings.model_fields.items()
    return {
        name: field.get_default(call_default_factory=True) for name, field in fields if tag in field.metadata
    }


def remove_secrets(model_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in model_kwargs.items() if name not in _SECRET_MODEL_KWARGS}


def describe_invalid(error: ValidationError) -> str:
    problems = (
        f"{'.'.join(map(str, item['loc']))}: {item['msg'].removeprefix('Value error, ')}".removeprefix(": ")
        for item in error.errors()
    )
    return f"Bad setting: {'; '.join(problems)}"


def _describe_unknown_setting(given: Iterable[str], known: Iterable[str]) -> str | None:
    known = list(known)
    for name in given:
        if name not in known:
            matches = difflib.get_close_matches(name, known, n=1)
            return f"Unknown setting {name!r}." + (f" Did you mean {matches[0]!r}?" if matches else "")
    return None
