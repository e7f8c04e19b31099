"""The only owner of a request's token history."""

from collections.abc import Iterable


class Sequence:
    """One prompt for each branch, and the output that all of them continue with. The engine appends to it."""

    def __init__(self, prompts: Iterable[Iterable[int]]) -> None:
        self.prompts = [list(prompt) for prompt in prompts]
        self.output_token_ids: list[int] = []

    def get_token_ids(self, branch: int = 0) -> list[int]:
        return self.prompts[branch] + self.output_token_ids

    def get_all_token_ids(self) -> list[list[int]]:
        return [prompt + self.output_token_ids for prompt in self.prompts]

    def get_last_token_ids(self) -> list[int]:
        return [(self.output_token_ids or prompt)[-1] for prompt in self.prompts]


def count_common_prefix(first: list[int], second: list[int]) -> int:
    """Return the number of equal leading tokens, by bisection on slice comparisons."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
