"""Replays short forward passes from CUDA graphs. Launching their kernels takes longer than running them."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ccd_integrations.engine.local.batch import BatchInputs, Forward
from ccd_integrations.engine.local.kv_cache import KVCache

GRAPH_SIZES = (1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256)
_MAX_INPUT_WORDS = 1 << 22


class GraphedForward:
    """One graph for each token count in `GRAPH_SIZES`. They share their input and output buffers."""

    def __init__(self, forward: Forward, cache: KVCache, device: torch.device) -> None:
        self._forward, self._cache = forward, cache
        self._inputs = torch.zeros(_MAX_INPUT_WORDS, dtype=torch.int32, device=device)
        self._logits: Tensor | None = None
        self._stream = torch.cuda.Stream(device)
        self.clear()

    def clear(self) -> None:
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}
        self._memory_pool = torch.cuda.graph_pool_handle()
        self._cache_version = self._cache.version

    def replay(self, inputs: BatchInputs) -> Tensor | None:
        """Return the logits, or `None` if no graph fits the inputs."""
        if not (inputs.tiling and inputs.tiling.splits_keys) or len(inputs.token_ids) > GRAPH_SIZES[-1]:
            return None
        size = GRAPH_SIZES[bisect_left(GRAPH_SIZES, len(inputs.token_ids))]
        padded = inputs.pad_to(size)
        array, offsets = padded.pack_array(num_tiles=size)
        if len(array) > _MAX_INPUT_WORDS:
            return None
        self._inputs[: len(array)].copy_(torch.from_numpy(array).pin_memory(), non_blocking=True)
        if self._cache_version != self._cache.version:
            self.clear()
        if size not in self._graphs:
            self._graphs[size] = self._capture(lambda: self._run_forward(padded, offsets))
        self._graphs[size].replay()
        assert self._logits is not None
        return self._logits[: len(inputs.logits_indices)]

    def _run_forward(self, inputs: BatchInputs, offsets: list[int]) -> None:
        logits = self._forward(inputs.unpack_batch(self._inputs, offsets, self._cache))
        if self._logits is None:
            self._logits = logits.new_empty(GRAPH_SIZES[-1], logits.shape[1], dtype=torch.float32)
        self._logits[: len(logits)] = logits

    def _capture(self, run_forward: Callable[[], None]) -> torch.cuda.CUDAGraph:
        """`torch.cuda.graph` would also synchronize the device and empty the allocator's cache."""
        graph, current_stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        run_forward()  # allocates the cache; repeating a pass rewrites the same values
        self._stream.wait_stream(current_stream)
        with torch.cuda.stream(self._stream):
            run_forward()  # allocates this stream's cuBLAS workspace
            graph.capture_begin(self._memory_pool, capture_error_mode="thread_local")
            try:
                run_forward()
            finally:
                graph.capture_end()
        current_stream.wait_stream(self._stream)
        return graph


class HostSyncDetector(TorchDispatchMode):
    """Records the operators that need the host, which a graph cannot capture."""

    def __init__(self) -> None:
        super().__init__()
        self.operators: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with self:  # composite operators hide their reads in inference mode
            if (result := func.decompose(*args, **(kwargs or {}))) is not NotImplemented:
                return result
        result = func(*args, **(kwargs or {}))
        tensors = [value for value in (*args, result) if isinstance(value, Tensor)]
        if func is torch.ops.aten.index.Tensor:  # tagged as dynamic, but only a mask makes it so
            is_dynamic = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            is_dynamic = bool(
                {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags)
            )
        is_copy = func in (torch.ops.aten._to_copy.default, torch.ops.aten.copy_.default)
        is_transfer = any(tensor.is_cpu and (tensor.dim() or is_copy) for tensor in tensors)
        if any(tensor.is_cuda for tensor in tensors) and (is_dynamic or is_transfer):
            self.operators.append(str(func))
        return result
