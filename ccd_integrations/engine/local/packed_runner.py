"""Runs every branch of every request in one forward pass."""

import logging
from collections.abc import Callable
from itertools import accumulate

import torch
from torch import Tensor
from tqdm.auto import tqdm

from ccd_integrations.engine.hook_config import HookConfig
from ccd_integrations.engine.kernels.attention import AttentionSegment
from ccd_integrations.engine.kernels.paged_attention import Tiling, create_padding_segment
from ccd_integrations.engine.local.batch import BatchInputs, Forward
from ccd_integrations.engine.local.cache_manager import CacheLimits, KVCacheManager
from ccd_integrations.engine.local.cuda_graphs import GRAPH_SIZES, GraphedForward, HostSyncDetector
from ccd_integrations.engine.local.hooks import BatchHooks, RequestHook
from ccd_integrations.engine.local.runner import BatchLimits, ScheduledRequest
from ccd_integrations.engine.local.slot_table import SlotTable

logger = logging.getLogger(__name__)


class PackedRunner:
    has_slot_cache = True

    def __init__(
        self,
        forward: Forward,
        device: torch.device,
        limits: BatchLimits,
        cache_limits: CacheLimits,
        step_cost: float,
        select_tiling: Callable[[list[AttentionSegment]], Tiling] | None,
    ) -> None:
        """`select_tiling` enables paged attention."""
        self.model_forward, self.device, self.limits, self.step_cost = forward, device, limits, step_cost
        self.cache_manager = KVCacheManager(cache_limits, is_contiguous=select_tiling is None)
        self.graphs: GraphedForward | None = None
        self.select_tiling = select_tiling
        self._cuda_index = device.index if device.type == "cuda" else -1

    @torch.inference_mode()
    def enable_graphs(self) -> None:
        """Capture graphs, unless the forward pass needs the host."""
        cache, inputs = self.cache_manager.cache, self._create_padding_inputs(2)
        with torch.cuda.device(self._cuda_index):
            batch = inputs.upload_batch(self.device, cache)
            with HostSyncDetector() as detector:
                self.model_forward(batch)
            if detector.operators:
                logger.info("CUDA graphs are disabled, since the model calls %s.", detector.operators[0])
                return
            graphs = GraphedForward(self.model_forward, cache, self.device)
            for size in tqdm(GRAPH_SIZES[::-1], "Capturing CUDA graphs", leave=False, delay=0.5):
                graphs.replay(self._create_padding_inputs(size))
            self.graphs = graphs

    def _create_padding_inputs(self, num_tokens: int) -> BatchInputs:
        assert self.select_tiling is not None
        segments = [create_padding_segment(num_tokens)]
        return BatchInputs([0] * num_tokens, [0], segments, self.select_tiling(segments))

    def allocate_cache(
        self, prompts: list[list[int]], num_free_positions: int, hook_config: HookConfig | None = None
    ) -> SlotTable | None:
        return self.cache_manager.allocate_slots(prompts, num_free_positions, hook_config)

    def free_cache(self, cache: SlotTable) -> None:
        self.cache_manager.free_slots(cache)

    def reset_prefix_cache(self) -> None:
        self.cache_manager.reset_prefix_cache()

    def release_memory(self, only_excess: bool = False) -> bool:
        if only_excess and not self.cache_manager.is_oversized:
            return False
        if self.graphs is not None:
            self.graphs.clear()
        self.cache_manager.release_memory()
        torch.cuda.empty_cache()
        return True

    def forward(self, batch: list[ScheduledRequest[SlotTable]]) -> list[Tensor]:
        token_ids: list[int] = []
        logits_indices: list[int] = []
        segments, hooks = [], {}
        row_counts = [request.logits_to_keep * request.cache.num_branches for request in batch]
        for index, (request, row_count) in enumerate(zip(batch, row_counts, strict=True)):
            table, count = request.cache, request.num_scheduled_tokens
            segments.append(table.get_segment(count))
            token_ids += table.token_ids[table.num_computed_tokens : table.num_computed_tokens + count]
            logits_indices += range(len(token_ids) - row_count, len(token_ids))
            if table.hook_config is not None:
                tokens = slice(len(token_ids) - count, len(token_ids))
                hooks[index] = RequestHook(table.hook_config, tokens, row_count)
        tiling = self.select_tiling(segments) if self.select_tiling else None
        # A model cannot be asked for no logits at all.
        inputs = BatchInputs(token_ids, logits_indices or [0], segments, tiling)
        logits = self._compute_logits(inputs, BatchHooks(list(hooks.values())) if hooks else None)
        for request in batch:
            self._mark_computed(request.cache, request.num_scheduled_tokens)

        outputs = [
            logits[stop - row_count : stop].view(
                request.logits_to_keep, request.cache.num_branches, logits.shape[1]
            )
            for request, row_count, stop in zip(batch, row_counts, accumulate(row_counts), strict=True)
        ]
        owners = [index for index, hook in hooks.items() for _ in hook.early_states]
        early_rows = (
            logits[len(inputs.logits_indices) :].split([row_counts[i] for i in owners]) if owners else ()
        )
        for index, rows in zip(owners, early_rows, strict=True):
            shape = batch[index].logits_to_keep, batch[index].cache.num_branches
            outputs[index] = torch.cat([outputs[index], rows.unflatten(0, shape)], 1)
        return outputs

    def _compute_logits(self, inputs: BatchInputs, hooks: BatchHooks | None) -> Tensor:
        with torch.cuda.device(self._cuda_index):  # Triton launches on the current device
            if self.graphs and not hooks and (logits := self.graphs.replay(inputs)) is not None:
                return logits
            return self.model_forward(
                inputs.upload_batch(self.device, self.cache_manager.cache, hooks)
            ).float()

    def _mark_computed(self, table: SlotTable, num_tokens: int) -> None:
        is_prefill = table.num_computed_tokens < table.num_prompt_tokens
        table.num_computed_tokens += num_tokens
        if is_prefill:  # later positions may still be cropped, so they are cached when the request finishes
            self.cache_manager.cache_prefixes(table, min(table.num_computed_tokens, table.num_prompt_tokens))
