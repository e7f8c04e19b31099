"""Hints to the C library and OpenMP. They save memory and time on Linux, and are no-ops elsewhere."""

import ctypes
import mmap
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

_SYMBOLS = ctypes.CDLL(None) if sys.platform == "linux" else None
_OMP_PAUSE_SOFT = 1


def discard_pages(weight: Tensor) -> None:
    """Release the pages of a weight that is never read again.

    Checkpoints are memory-mapped, so a repacked model would otherwise be resident twice.
    """
    start = -(-weight.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
    length = (weight.data_ptr() + weight.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if _SYMBOLS is not None and length > 0 and weight.is_cpu and weight.is_contiguous():
        _SYMBOLS.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)


def release_openmp_threads() -> None:
    """End the calling thread's OpenMP team. Its next torch call starts a new one.

    With more OpenMP threads than cores, even idle ones, OpenMP sleeps between operations.
    """
    if pause := getattr(_SYMBOLS, "omp_pause_resource_all", None):
        pause(_OMP_PAUSE_SOFT)


def trim_heap() -> None:
    """Return freed heap memory to the operating system, which glibc does not do by itself."""
    if trim := getattr(_SYMBOLS, "malloc_trim", None):
        trim(0)
