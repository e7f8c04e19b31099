"""The tensors that hold all requests' keys and values."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor


class KVCache:
    """Each layer has keys and values shaped [1, head, slot, size], allocated at its first write."""

    def __init__(self) -> None:
        self.capacity = 0
        self.version = 0
        """Incremented when the tensors move, which invalidates CUDA graphs."""
        self._layers: dict[int, tuple[Tensor, ...]] = {}

    def write(self, layer: int, slots: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
        """Store a pass's keys and values, and return the layer's whole cache."""
        cached = self._layers.get(layer)
        if cached is None:
            cached = self._layers[layer] = (
                _allocate_like(key, self.capacity),
                _allocate_like(value, self.capacity),
            )
        slots = slots.to(key.device)
        cached[0].index_copy_(2, slots, key)
        cached[1].index_copy_(2, slots, value)
        return cached

    def grow(self, capacity: int, num_used_slots: int) -> None:
        """One layer at a time, so that memory peaks little above the new size."""
        self.version += 1
        for layer, tensors in self._layers.items():
            self._layers[layer] = tuple(_allocate_like(tensor, capacity) for tensor in tensors)
            for new, old in zip(self._layers[layer], tensors, strict=True):
                new[:, :, :num_used_slots] = old[:, :, :num_used_slots]
        self.capacity = capacity  # last, so that the cache stays valid if memory runs out

    def copy_slots(self, sources: np.ndarray, first_target: int) -> None:
        indices = torch.from_numpy(sources.astype(np.int64))
        for tensor in self._iterate_tensors() if len(sources) else ():
            tensor.narrow(2, first_target, len(sources)).copy_(
                tensor.index_select(2, indices.to(tensor.device))
            )

    def zero_slots(self, slots: np.ndarray) -> None:
        indices = torch.from_numpy(slots.astype(np.int64))
        for tensor in self._iterate_tensors() if len(slots) else ():
            tensor.index_fill_(2, indices.to(tensor.device), 0)

    def clear(self) -> None:
        self._layers.clear()
        self.capacity, self.version = 0, self.version + 1

    def _iterate_tensors(self) -> Iterator[Tensor]:
        return (tensor for tensors in self._layers.values() for tensor in tensors)


def _allocate_like(tensor: Tensor, capacity: int) -> Tensor:
    return tensor.new_empty(1, tensor.shape[1], capacity, tensor.shape[3])
