"""Decides which tokens of which requests each forward pass processes. The same for every device."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from ccd_integrations.engine.local.runner import ModelRunner, ScheduledRequest
from ccd_integrations.engine.request import EngineRequest, OutputCallback
from ccd_integrations.engine.sequence import count_common_prefix

_MIN_RESERVED_POSITIONS = 128
_MAX_DUPLICATE_PREFILL = 32  # tokens; computing these twice costs less than waiting for a step


@dataclass(eq=False)
class RequestState:
    request: EngineRequest[Any]
    deliver: OutputCallback[Any]
    is_aborted: bool = False
    cache: Any = None
    draft_token_ids: list[int] = field(default_factory=list)
    has_run_out_of_memory: bool = False


type Batch = dict[RequestState, ScheduledRequest[Any]]


class Scheduler:
    """Other threads may append to `waiting` and set `is_aborted`. All else is for the engine's thread."""

    def __init__(self, runner: ModelRunner[Any]) -> None:
        self._runner, self._limits = runner, runner.limits
        self.waiting: deque[RequestState] = deque()
        self.running: list[RequestState] = []
        self.max_running_requests = self._limits.max_running_requests
        self._has_paused_prefills = False

    def schedule_requests(self) -> Batch:
        for state in self.running[::-1]:
            if state.is_aborted:
                self.finish_request(state)
            elif not state.cache.num_free_positions:
                # It resumes from the prefix cache with a new reserve: at once, unless memory is short.
                self.requeue_request(state)
        self._admit_requests()
        chunk_sizes = self._select_prefill_chunks()
        num_branches = sum(len(state.request.sequence.prompts) for state in self.running)
        draft_token_budget = max(0, self._limits.max_memory_bound_tokens // max(1, num_branches) - 1)
        batch: Batch = {}
        for state in self.running:
            chunk_size = chunk_sizes.get(state, 0)
            if chunk_size == state.cache.num_pending_tokens:
                batch[state] = self._schedule_decode(state, draft_token_budget)
            elif chunk_size:
                batch[state] = ScheduledRequest(state.cache, chunk_size, 0)
        return batch

    def finish_request(self, state: RequestState) -> None:
        self._free_caches(state)
        self.max_running_requests = min(self.max_running_requests + 1, self._limits.max_running_requests)

    def requeue_request(self, state: RequestState) -> None:
        self._free_caches(state)
        self.waiting.appendleft(state)

    def _free_caches(self, state: RequestState) -> None:
        self.running.remove(state)
        if state.cache is not None:
            self._runner.free_cache(state.cache)
        state.cache = None
        state.request.decoder.free_cache()
        if state.request.amateur is not None:
            state.request.amateur.free_cache()

    def _admit_requests(self) -> None:
        is_full = False
        for state in self.waiting.copy():
            if state.is_aborted:
                self.waiting.remove(state)
            elif is_full or len(self.running) >= self.max_running_requests:
                continue
            elif not self._awaits_shared_prefix(state):
                is_full = not self._admit_request(state)

    def _admit_request(self, state: RequestState) -> bool:
        # Each branch's last token is scheduled with the drafts, as the first decoded position.
        prompts = [token_ids[:-1] for token_ids in state.request.sequence.get_all_token_ids()]
        num_free_positions = _MIN_RESERVED_POSITIONS + len(prompts[0]) // 32
        self.running.append(state)  # so that a failed allocation is attributed to it
        self.waiting.remove(state)
        state.cache = self._runner.allocate_cache(prompts, num_free_positions, state.request.hook_config)
        if state.cache is None:
            self.requeue_request(state)
        return state.cache is not None

    def _awaits_shared_prefix(self, state: RequestState) -> bool:
        """Whether a running request is about to compute a long prefix of this one."""
        prompt = state.request.sequence.prompts[0]
        for other in self.running if self._runner.has_slot_cache else ():
            if other.cache.num_pending_tokens > _MAX_DUPLICATE_PREFILL:
                other_prompt = other.request.sequence.prompts[0]
                end = other.cache.num_computed_tokens + _MAX_DUPLICATE_PREFILL
                if prompt[end : end + 1] == other_prompt[end : end + 1] and (
                    count_common_prefix(prompt, other_prompt) > end
                ):
                    return True
        return False

    def _select_prefill_chunks(self) -> dict[RequestState, int]:
        """Serve prompts in order of arrival, except that short ones may take every other step."""
        chunk_size, budget = self._limits.prefill_chunk_size, self._limits.max_prefill_tokens
        prefilling = [state for state in self.running if state.cache.num_pending_tokens]
        short = [state for state in prefilling if state.cache.num_pending_tokens <= chunk_size // 4]
        self._has_paused_prefills = 0 < len(short) < len(prefilling) and not self._has_paused_prefills
        chunk_sizes = {}
        for state in short if self._has_paused_prefills else prefilling:
            chunk_sizes[state] = min(state.cache.num_pending_tokens, chunk_size, budget)
            budget -= chunk_sizes[state]
        return chunk_sizes

    def _schedule_decode(self, state: RequestState, draft_token_budget: int) -> ScheduledRequest[Any]:
        request, cache = state.request, state.cache
        if self._runner.has_slot_cache:
            proposed = request.decoder.propose_tokens(draft_token_budget, len(self.running))
            state.draft_token_ids = proposed[: cache.num_free_positions - 1]
        last_token_ids = request.sequence.get_last_token_ids()
        drafts = [[token_id] * len(last_token_ids) for token_id in state.draft_token_ids]
        cache.append_positions([last_token_ids, *drafts])
        return ScheduledRequest(cache, cache.num_pending_tokens, 1 + len(drafts))
