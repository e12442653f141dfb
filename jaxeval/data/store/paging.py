"""Tells the system which parts of a mapped file are wanted. Windows takes no such advice."""

import mmap
import sys
from collections.abc import Iterable

if sys.platform != "win32":
    import resource


def disk_reads() -> int:
    """A count that grows whenever this process reads what the page cache does not hold."""
    if sys.platform == "win32":
        return 0
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_inblock + usage.ru_majflt


def fetch_only(content: mmap.mmap, byte_ranges: Iterable[tuple[int, int]]) -> None:
    """Asks the system for just these ranges, all at once. Reading ahead would fetch mostly other scenes."""
    if sys.platform == "win32":
        return
    content.madvise(mmap.MADV_RANDOM)
    for start, stop in byte_ranges:
        aligned = start - start % mmap.PAGESIZE
        content.madvise(mmap.MADV_WILLNEED, aligned, stop - aligned)
