"""Measures sycophancy on the paper's tasks or on custom data."""

from ccd_integrations.evaluation.results import Results
from ccd_integrations.evaluation.run import evaluate

__all__ = ["Results", "evaluate"]
