"""By default glibc returns freed tensors to the kernel, and a peer then spends much of each step on
page faults. This stops that. It costs memory, so that is measured without it."""

import ctypes

# From malloc.h.
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -2, -3, -4


def configure(settings: dict[int, int]) -> None:
    for parameter, value in settings.items():
        if not ctypes.CDLL(None).mallopt(parameter, value):
            raise SystemExit(f"the C library refused mallopt({parameter}, {value})")


def keep_freed_memory() -> None:
    configure({M_TRIM_THRESHOLD: 2**31 - 1, M_TOP_PAD: 256 << 20, M_MMAP_MAX: 0})


def return_freed_memory() -> None:
    """The other extreme, for the least memory: no tensor leaves a hole in the heap."""
    configure({M_MMAP_THRESHOLD: 64 << 10})
