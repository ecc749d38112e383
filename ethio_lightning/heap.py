"""Managing glibc's heap, for work that allocates large blocks of ever new sizes."""

import ctypes
import os
import platform
import time
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_SECONDS_BETWEEN_TRIMS = 10
_KERNELS_FOR_A_CLIP = 32
_trimmed_at = time.monotonic()


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, and up to half of the time then goes on faulting them in again."""
    if libc := _glibc():
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


def keep_few_kernels(clips_at_once: int) -> None:
    """oneDNN, and torch in each thread, keep 1,024 kernels, each for one shape.

    Strewn over the heap, those of clips long gone cost over a gigabyte. The limits are read at the first product.
    """
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", str(_KERNELS_FOR_A_CLIP * clips_at_once))
    os.environ.setdefault("LRU_CACHE_CAPACITY", str(_KERNELS_FOR_A_CLIP))


def trim_now_and_then() -> None:
    """A heap that is kept fills with holes too small to reuse. Call this where little is in use.

    A training step does not, since every page given back must be faulted in again.
    """
    global _trimmed_at
    if (libc := _glibc()) and time.monotonic() - _trimmed_at > _SECONDS_BETWEEN_TRIMS:
        libc.malloc_trim(0)
        _trimmed_at = time.monotonic()
