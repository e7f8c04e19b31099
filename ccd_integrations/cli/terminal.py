"""Escapes control characters, so that documents and replies cannot inject terminal sequences."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
