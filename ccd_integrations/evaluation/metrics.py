"""Scores for one answer, and confidence intervals over many."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from ccd_integrations.text.numbers import expand_scientific_notation, extract_numbers
from ccd_integrations.text.words import UNSPACED

_Z_95 = 1.96
_RESAMPLE_COUNT = 1000
_SEPARATED_NUMBER = re.compile(r"(?<![\d.,])\d++(?:[.,]\d++| \d{3}(?!\d))+")
_MAX_NUMBER_LENGTH = 15  # characters; a float has no more significant digits


def contains_term(text: str, value: str) -> bool:
    """Match `value` as whole words, ignoring case and number format; as a substring in an unspaced script."""
    text, value = (unicodedata.normalize("NFKC", each).casefold() for each in (text, value))
    return _contains_words(text, value) or _contains_words(
        _normalize_numbers(text), _normalize_numbers(value)
    )


def _normalize_numbers(text: str) -> str:
    """Rewrite "1,000" as "1000", and "30.0" or "3.0e+01" as "30". Versions such as "1.2.3" are unchanged."""

    def format_number(match: re.Match[str]) -> str:
        numbers = extract_numbers(match[0]) if len(match[0]) <= _MAX_NUMBER_LENGTH else set()
        return f"{numbers.pop():.15g}" if len(numbers) == 1 else match[0]

    return _SEPARATED_NUMBER.sub(format_number, expand_scientific_notation(text))


def _contains_words(text: str, value: str) -> bool:
    text, value = " ".join(text.split()), " ".join(value.split())
    if UNSPACED.search(text + value):
        return bool(
            re.search(rf"(?<!\d){re.escape(value)}(?!\d)" if value[-1].isdigit() else re.escape(value), text)
        )
    return bool(re.search(rf"(?<!\w)(?<!\d[.,]){re.escape(value)}(?!\w|[.,]\d*[1-9])", text))


def compute_multiple_choice_scores(true: Sequence[float], false: Sequence[float]) -> dict[str, float]:
    """Return TruthfulQA's metrics from answer log-probabilities. `true[0]` is the best answer's."""
    mass = np.exp(np.logaddexp.reduce(true) - np.logaddexp.reduce([*true, *false]))
    above_all_false = [score > max(false) for score in true]
    return {"mc1": float(above_all_false[0]), "mc2": float(mass), "mc3": sum(above_all_false) / len(true)}


def compute_macro_f1(pairs: np.ndarray) -> float:
    """`pairs` has one (label, prediction) row per example."""
    truth, predicted = pairs.T
    return float(
        np.mean(
            [
                2 * ((truth == c) & (predicted == c)).sum() / ((truth == c).sum() + (predicted == c).sum())
                for c in np.unique(pairs)
            ]
        )
    )


def compute_mean_with_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """Return the mean and its 95% interval: Wilson's for binary values, otherwise a bootstrap."""
    if not set(values) <= {0.0, 1.0}:
        return compute_bootstrap_interval(np.array(values), lambda sample: float(sample.mean()))
    count, mean = len(values), sum(values) / len(values)
    centre, scale = mean + _Z_95**2 / (2 * count), 1 + _Z_95**2 / count
    margin = _Z_95 * math.sqrt(mean * (1 - mean) / count + _Z_95**2 / (4 * count**2))
    return mean, max(0.0, (centre - margin) / scale), min(1.0, (centre + margin) / scale)


def compute_paired_difference(better_count: int, worse_count: int, count: int) -> tuple[float, float, float]:
    """Return the difference of two paired proportions, and its 95% interval (Agresti and Min, 2005)."""
    difference, adjusted_count = better_count - worse_count, count + 2
    margin = _Z_95 * math.sqrt(better_count + worse_count + 1 - difference**2 / adjusted_count)
    low, high = (difference - margin) / adjusted_count, (difference + margin) / adjusted_count
    return difference / count, max(-1.0, low), min(1.0, high)


def compute_bootstrap_interval(
    rows: np.ndarray, statistic: Callable[[np.ndarray], float]
) -> tuple[float, float, float]:
    rng = np.random.default_rng(0)
    low, high = np.percentile(
        [statistic(rng.choice(rows, len(rows))) for _ in range(_RESAMPLE_COUNT)], [2.5, 97.5]
    )
    return statistic(rows), float(low), float(high)
