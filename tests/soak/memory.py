"""What a process holds in memory, from /proc."""

import re
import statistics
from itertools import pairwise
from pathlib import Path

MIB = 1 << 20


def only_child(pid: int) -> int:
    [child] = [child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()]
    return int(child)


def resident_mib(pid: int) -> float:
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def largest_vm_mib(pid: int) -> float:
    """The largest linear memory in an Envoy. It never shrinks, and V8 puts gigabytes of guard pages after it."""
    lines = re.findall(r"(?m)^(\w+)-(\w+) (\S+)", Path(f"/proc/{pid}/maps").read_text())
    regions = [((int(end, 16) - int(start, 16)) / MIB, access) for start, end, access in lines]
    return max(
        size
        for (size, access), (guard, guard_access) in pairwise(regions)
        if (access, guard_access) == ("rw-p", "---p") and guard > 4096
    )


def growth(samples: list[float]) -> tuple[float, float]:
    """The medians of the second and the last quarter. The first is for warming up."""
    quarter = max(len(samples) // 4, 1)
    return statistics.median(samples[quarter : 2 * quarter] or samples), statistics.median(samples[-quarter:])
