"""The cores and memory that this process may use. In a container or on a JupyterHub, less than the machine's."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cores() -> int:
    limits: list[float] = [machine_cores(), *_numbers(os.environ.get("CPU_LIMIT", ""))]
    for group in _groups("cpu"):
        quota = _read(group / "cpu.max") or _read(group / "cpu.cfs_quota_us") + _read(group / "cpu.cfs_period_us")
        if len(quota) == 2:
            limits.append(quota[0] / quota[1])
    return math.ceil(min(limit for limit in limits if limit > 0))


def machine_cores() -> int:
    """What the frameworks size their thread pools by."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_memory() -> int:
    """In bytes."""
    import psutil

    free = [psutil.virtual_memory().available]
    free += [limit - psutil.Process().memory_info().rss for limit in _numbers(os.environ.get("MEM_LIMIT", ""))]
    for group in _groups("memory"):
        for limit in _read(group / "memory.max") + _read(group / "memory.limit_in_bytes"):
            used = _read(group / "memory.current") + _read(group / "memory.usage_in_bytes")
            # Files that were read count as used, but the system gives that memory back.
            reclaimable = _read(group / "memory.stat", r"(?m)^(?:total_)?inactive_file (\d+)")
            free.append(limit - sum(used) + max(reclaimable, default=0))
    return max(0, int(min(free)))


def _groups(controller: str) -> Iterator[Path]:
    """This process's control group and those above it, of version 2 or 1. Each may set a limit."""
    for controllers, path in re.findall(r"(?m)^\d+:(.*?):/(.*)", _text(_MEMBERSHIP)):
        if not controllers or controller in controllers.split(","):
            root = _CGROUPS / controller if controllers else _CGROUPS
            yield from (root / folder for folder in (path, *Path(path).parents))


def _read(path: Path, pattern: str = r"-?\d+") -> list[float]:
    return [float(number) for number in re.findall(pattern, _text(path))]


def _numbers(variable: str) -> list[float]:
    """JupyterHub states its limits as plain numbers of cores and bytes."""
    return [float(variable)] if re.fullmatch(r"\d+(\.\d*)?", variable) else []


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
