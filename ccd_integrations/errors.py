"""The package's errors.

None is a `ValueError` or `TypeError`, which LlamaIndex's synthesizers would turn into "Empty Response".
"""


class CCDError(Exception):
    """The base of every error that a call raises."""


class InputError(CCDError):
    """A message, per-call setting, schema or file cannot be used."""


class ContextOverflowError(InputError):
    """The prompt does not fit the model's context window."""


class ModelLoadError(CCDError):
    """The model or its tokenizer could not be loaded."""


class DecodingError(CCDError):
    """The model failed while it was answering."""


class ServerError(CCDError):
    """The inference server could not be reached, failed, or stopped mid-answer."""


class ServerLimitError(ServerError):
    """The inference server cannot provide what exact decoding of this call requires."""


class NeutralizerError(CCDError):
    """A custom neutralizer failed."""


class TruncatedOutputError(CCDError):
    """A tool call or structured output was truncated."""


class OverloadedError(CCDError):
    """Too many requests are waiting for the model."""


class RequestTimeoutError(CCDError, TimeoutError):
    """The call exceeded its `timeout`."""


class RequestCancelledError(CCDError):
    """The caller cancelled the call or closed its stream."""


def format_error(error: BaseException) -> str:
    """Format another library's error on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
