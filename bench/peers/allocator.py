"""By default glibc returns freed tensors to the kernel, and a peer then spends much of each step on
page faults. This stops that. It costs memory, so that is measured without it."""

import ctypes

# From malloc.h.
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_MAX = -1, -2, -4

SETTINGS = {M_TRIM_THRESHOLD: 2**31 - 1, M_TOP_PAD: 256 << 20, M_MMAP_MAX: 0}


def keep_freed_memory() -> None:
    for parameter, value in SETTINGS.items():
        if not ctypes.CDLL(None).mallopt(parameter, value):
            raise SystemExit(f"the C library refused mallopt({parameter}, {value})")
