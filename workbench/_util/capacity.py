"""How large a dataset may be, and how many cores and how much memory this process may use.

Each count is checked as soon as it is known, ahead of the work that grows with it.
"""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from workbench.errors import WorkbenchError

MAX_EXAMPLES = 100_000_000  # a conversion keeps about 200 bytes of each in memory
MAX_ROWS = 10_000_000  # of one table, at about 1 kB each
MAX_CLASSES = 1_000_000
MAX_SHARDS = 99_999  # of one split, as their names have five digits
MAX_RECORD_FILES = 300_000  # three such splits

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def check_examples(count: int, holder: object) -> None:
    _check(count, MAX_EXAMPLES, "examples", holder, "Convert it in parts.")


def check_rows(count: int, holder: object) -> None:
    _check(count, MAX_ROWS, "rows", holder, "Split the table, and convert it in parts.")


def check_classes(count: int, holder: object) -> None:
    _check(
        count,
        MAX_CLASSES,
        "classes",
        holder,
        "Are its labels IDs or measurements? Choose other labels, or group the values into ranges.",
    )


def check_record_files(count: int, holder: object) -> None:
    _check(count, MAX_RECORD_FILES, "record files", holder, "Open a list of some of them.")


def _check(count: int, limit: int, what: str, holder: object, way_out: str) -> None:
    if count > limit:
        raise WorkbenchError(f"There are {count:,} {what} in {holder}, which is over the limit of {limit:,}. {way_out}")


def cores() -> int:
    """Count the cores that we may use. In a container or on a JupyterHub, they are fewer than the machine's."""
    limits: list[float] = [machine_cores(), *_hub_limit("CPU_LIMIT")]
    for group in _groups("cpu"):
        times = _read(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(times) == 2:
            quota, period = times
            limits.append(quota / period)
    return math.ceil(min(limit for limit in limits if limit > 0))


def machine_cores() -> int:
    """Count the cores by which the frameworks size their thread pools."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_memory() -> int:
    """Return the bytes of memory that this process may still take."""
    import psutil

    free = [psutil.virtual_memory().available]
    free += [limit - psutil.Process().memory_info().rss for limit in _hub_limit("MEM_LIMIT")]
    for group in _groups("memory"):
        for limit in _read(group, "memory.max", "memory.limit_in_bytes"):
            used = _read(group, "memory.current", "memory.usage_in_bytes")
            # Files that were read count as used, but the system gives that memory back.
            reclaimable = _read(group, "memory.stat", pattern=r"(?m)^(?:total_)?inactive_file (\d+)")
            free.append(limit - sum(used) + max(reclaimable, default=0))
    return max(0, int(min(free)))


def _groups(controller: str) -> Iterator[Path]:
    """Yield this process's control group and those above it, of version 2 or 1. Each may set a limit."""
    for controllers, path in re.findall(r"(?m)^\d+:(.*?):/(.*)", _text(_MEMBERSHIP)):
        if not controllers or controller in controllers.split(","):
            root = _CGROUPS / controller if controllers else _CGROUPS
            yield from (root / folder for folder in (path, *Path(path).parents))


def _read(group: Path, *names: str, pattern: str = r"-?\d+") -> list[float]:
    """Return the numbers in a control group's files. `names` covers versions 1 and 2, so some will not exist."""
    return [float(number) for name in names for number in re.findall(pattern, _text(group / name))]


def _hub_limit(variable: str) -> list[float]:
    """Return JupyterHub's limit in cores or bytes as `[limit]`, or `[]` if the variable holds no plain number."""
    text = os.environ.get(variable, "")
    return [float(text)] if re.fullmatch(r"\d+(\.\d*)?", text) else []


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
