"""The processor that figures were measured on."""

import os
import platform
import re
from functools import cache
from pathlib import Path


@cache
def processor() -> str:
    """Return the processor's name."""
    listing = Path("/proc/cpuinfo")
    if listing.is_file() and (found := re.search(r"^model name\s*:(.+)$", listing.read_text(), re.MULTILINE)):
        return " ".join(found[1].split())
    import cpuinfo  # portable, but takes over a second

    return cpuinfo.get_cpu_info().get("brand_raw") or platform.machine()


def cores() -> int:
    """Return how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
