"""This module tunes a process that makes and drops arrays of megabytes all the time.

glibc's `MALLOC_` variables cannot replace it, as they are read only before Python starts.
"""

import ctypes
import gc
import platform
import threading
import time

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def tune() -> None:
    """Tune the collector and the allocator. Call this once the imports are done."""
    gc.freeze()  # The collector need not walk the libraries' own objects again and again.
    if platform.libc_ver()[0] == "glibc":
        # By default glibc hands such blocks back to the kernel, which must clear them anew.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 64 << 20)
        mallopt(_ARENA_MAX, 1)


def trim_when_quiet() -> None:
    """Give back what a backlog needed, once it is over. glibc keeps the holes in its heap."""

    def watch() -> None:
        was_busy = False
        while True:
            before = time.process_time()
            time.sleep(1)
            busy = time.process_time() - before > 0.5
            if was_busy and not busy:
                ctypes.CDLL(None).malloc_trim(0)
            was_busy = busy

    if platform.libc_ver()[0] == "glibc":
        threading.Thread(target=watch, daemon=True).start()
