"""Input limits. A call that exceeds one is rejected before decoding starts."""

from ccd_integrations.errors import InputError

MAX_PROMPT_CHARACTERS = 2_000_000
MAX_SCHEMA_DEPTH = 64
MAX_SCHEMA_NODES = 20_000
MAX_QUEUED_REQUESTS = 1024
MAX_FILE_BYTES = 256 << 20
MAX_SOURCE_CHARACTERS, MAX_SOURCE_SENTENCES = 1_000_000, 20_000


def require_at_most(limit: int, count: int, unit: str) -> None:
    if count > limit:
        raise InputError(f"There are {count:,} {unit}; the limit is {limit:,}.")
