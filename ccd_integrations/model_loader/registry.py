"""Shares loaded models across the process, keeps recent ones loaded, and frees them."""

import gc
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import torch

from ccd_integrations.lifecycle.native import trim_heap
from ccd_integrations.lifecycle.process import create_lock, raise_if_unavailable
from ccd_integrations.model_loader.identity import compute_digest

# `from_pretrained` changes global state: concurrent calls give a corrupt model and no error.
LOAD_LOCK = create_lock()
_registry_lock = create_lock()
_last_load_time = 0.0


class SharedModel:
    """The lazily loaded parts of one model."""

    def __init__(self) -> None:
        self._parts: dict[Hashable, Any] = {}

    def get_part(self, name: Hashable) -> Any:
        """Return the part if it is loaded, otherwise `None`."""
        return self._parts.get(name)

    def load_part[T](self, name: Hashable, load: Callable[[], T]) -> T:
        global _last_load_time
        parts = self._parts
        if name not in parts:  # a loaded part never waits for another model's load
            with LOAD_LOCK:
                if name not in parts:
                    parts[name] = load()
                    _last_load_time = time.monotonic()
        return parts[name]

    def discard_part_if_changed(self, name: Hashable, version: object) -> None:
        if self._parts.setdefault(("version", name), version) != version:
            self._parts.pop(name, None)
            self._parts["version", name] = version

    def unload(self) -> None:
        self._parts = {}


class Registry[T: SharedModel]:
    """Keeps each model while it is referenced, and the `capacity` most recently used ones in any case."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.models: weakref.WeakValueDictionary[str, T] = weakref.WeakValueDictionary()
        self.recent: OrderedDict[T, None] = OrderedDict()
        _registries.append(self)

    def get_model(self, key: object, create: Callable[[], T]) -> T:
        raise_if_unavailable()
        digest = compute_digest(key)
        with _registry_lock:
            return self.models.get(digest) or self.models.setdefault(digest, create())

    def retain_model(self, model: T) -> None:
        with _registry_lock:
            self.recent[model] = None
            self.recent.move_to_end(model)
            if len(self.recent) > self._capacity:
                self.recent.popitem(last=False)


_registries: list[Registry[Any]] = []
# Holds all default encoders together: a smaller capacity would reload them in rotation.
_encoders = Registry[SharedModel](capacity=12)


def load_shared_encoder[T](key: object, load: Callable[[], T]) -> T:
    """Return the one instance of a checker model: the checker, the reranker, the embedder or an NLI model."""
    shared = _encoders.get_model(key, SharedModel)
    encoder = shared.load_part("encoder", load)
    _encoders.retain_model(shared)
    return encoder


def get_last_load_time() -> float:
    """Return the monotonic time at which a load last finished, or the current time during a load."""
    return time.monotonic() if LOAD_LOCK.locked() else _last_load_time


def release_unused_models() -> None:
    """Free the language models that only recent use keeps loaded."""
    with _registry_lock:
        for registry in _registries:
            if registry is not _encoders:
                registry.recent.clear()
    gc.collect()
    torch.cuda.empty_cache()
    trim_heap()


def unload_models() -> None:
    """Free every loaded model. Running calls still finish, and the next call loads its models again."""
    with _registry_lock:
        for registry in _registries:
            registry.recent.clear()
            for model in list(registry.models.values()):
                model.unload()
    release_unused_models()
