"""Proposes the token that followed the most recent earlier occurrence of the last few tokens."""

from ccd_integrations.engine.sequence import Sequence

_MAX_NGRAM_SIZE = 4


class NgramProposer:
    def __init__(self, sequence: Sequence) -> None:
        self._sequence = sequence
        self._search_text = ""  # one character for each token, since `str.rfind` needs no index
        # Acceptance counts for each n-gram size. Longer matches start with a higher prior.
        self._accepted_counts = [0.0, 0.9, 1.5, 2.0, 2.5]
        self._proposed_counts = [3.0] * len(self._accepted_counts)

    def is_copying(self) -> bool:
        self._update()
        return self._find_match([])[0] == _MAX_NGRAM_SIZE

    def propose_token(self, draft_token_ids: list[int]) -> tuple[int, float]:
        """Return the token after the drafts and its acceptance probability, which is 0 without a match."""
        self._update()
        size, token_id = self._find_match(draft_token_ids)
        return token_id, self._accepted_counts[size] / self._proposed_counts[size]

    def _update(self) -> None:
        prompt = self._sequence.prompts[0]
        self._search_text = self._search_text or "".join(map(chr, prompt))
        for token_id in self._sequence.output_token_ids[len(self._search_text) - len(prompt) :]:
            size, expected = self._find_match([])
            self._accepted_counts[size] += token_id == expected
            self._proposed_counts[size] += 1
            self._search_text += chr(token_id)

    def _find_match(self, draft_token_ids: list[int]) -> tuple[int, int]:
        """Return the size of the longest earlier match, and the token that followed it."""
        text = self._search_text
        suffix = (text[-_MAX_NGRAM_SIZE:] + "".join(map(chr, draft_token_ids)))[-_MAX_NGRAM_SIZE:]
        for size in range(len(suffix), 0, -1):
            if (index := text.rfind(suffix[-size:], 0, -1)) >= 0:
                return size, ord(text[index + size])
        return 0, -1
