"""Buffers streamed text that may be the start of a marker."""

from collections.abc import Sequence


def count_partial_marker_characters(text: str, markers: Sequence[str]) -> int:
    """Return the length of the longest suffix of `text` that is a prefix of a marker."""
    return max(
        (
            size
            for marker in markers
            for size in range(1, min(len(marker), len(text) + 1))
            if text.endswith(marker[:size])
        ),
        default=0,
    )


class StopStrings:
    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self.buffered_text = ""
        self.has_stopped = False

    def feed(self, text: str) -> str:
        """Return the text that is now known to precede any stop string."""
        text = self.buffered_text + text
        # The stop that is completed first wins, however the text was split.
        matches = [(start + len(stop), start) for stop in self._stops if (start := text.find(stop)) >= 0]
        if matches:
            self.buffered_text, self.has_stopped = "", True
            return text[: min(matches)[1]]
        safe_length = len(text) - count_partial_marker_characters(text, self._stops)
        self.buffered_text = text[safe_length:]
        return text[:safe_length]
