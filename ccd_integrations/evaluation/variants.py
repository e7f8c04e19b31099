"""Parses a method name such as `ccd+iti` or `warning` into settings."""

from dataclasses import dataclass
from typing import Any

from ccd_integrations.errors import InputError
from ccd_integrations.evaluation.baselines import BASELINES
from ccd_integrations.revision.strategies import REVISIONS
from ccd_integrations.settings import list_methods

METHODS = (*list_methods(), *BASELINES)
_INTERVENTION = "iti"
_SUFFIXES = (_INTERVENTION, *REVISIONS)


@dataclass(frozen=True)
class Variant:
    name: str
    settings: dict[str, Any]
    baseline: str | None


def parse_variant(name: str, intervention: str | None) -> Variant:
    parts, settings = name.split("+"), dict[str, Any]()
    while len(parts) > 1 and parts[-1] in _SUFFIXES:
        suffix = parts.pop()
        if suffix == _INTERVENTION and intervention is None:
            raise InputError(f"{name!r} needs a file from fit_intervention: give iti= or --iti.")
        settings |= {"intervention": intervention} if suffix == _INTERVENTION else {"revise": suffix}
    method = "+".join(parts)
    if method not in METHODS:
        raise InputError(
            f"Unknown method {name!r}. Choose from: {', '.join(METHODS)}. "
            f"Any of them can end in +{', +'.join(_SUFFIXES)}."
        )
    baseline = method if method in BASELINES else None
    return Variant(name, settings | {"method": "plain" if baseline else method}, baseline)
