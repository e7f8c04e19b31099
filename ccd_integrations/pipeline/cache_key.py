"""Identifies all that determines a reply besides its prompt, for LangChain's cache and for evaluation."""

from collections.abc import Mapping
from typing import Any

from ccd_integrations.backends import Backend
from ccd_integrations.methods import get_method
from ccd_integrations.model_loader.fingerprint import compute_file_fingerprint, compute_fingerprint
from ccd_integrations.model_loader.identity import compute_digest
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.settings import Settings, Tag


def compute_cache_key(backend: Backend, overrides: Mapping[str, Any]) -> str:
    """`overrides` are per-call settings. Defaults are omitted, so a new setting keeps existing keys valid."""
    settings = backend.settings
    values = settings.get_reply_settings() | dict(settings.merge_call_settings(overrides))
    key: dict[str, Any] = {
        "method_version": get_method(values["method"]).version,
        "content": backend.runtime.fingerprint,
    }
    for name, value in values.items():
        field = Settings.model_fields[name]
        if Tag.NO_EFFECT_ON_REPLY in field.metadata or value == field.get_default(call_default_factory=True):
            continue
        if Tag.NAMES_FILE in field.metadata:
            value = compute_file_fingerprint(value)
        elif Tag.NAMES_AUXILIARY_MODEL in field.metadata:
            value = compute_fingerprint(value, LoadOptions.for_auxiliary_model(settings))
        key[name] = value
    return compute_digest(key)
