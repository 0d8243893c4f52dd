"""Find the gaps among files that are numbered like `train-00001-of-00004`."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

MISSING = "the other shards' names count this file, but it is missing"

_NUMBERED = re.compile(r"(?P<prefix>.*?)(?P<number>[0-9]{1,6})(?P<of>[-_]of[-_](?P<total>[0-9]{1,5}))(?P<suffix>\D.*)?")


def missing_shards(paths: Iterable[Path], beside: Iterable[Path] = ()) -> dict[Path, Path]:
    """Return each shard that is missing among `paths`, with one of the shards that count it.

    `beside` are further files that exist. A shard among them was only not asked for, so it is not missing.
    """
    paths = list(paths)
    numbers: dict[tuple[str, str], dict[Path, set[int]]] = defaultdict(lambda: defaultdict(set))
    for path in [*paths, *beside]:
        match = _NUMBERED.fullmatch(path.name)
        if match:
            numbers[match["prefix"], match["of"]][path.parent].add(int(match["number"]))
    missing = {}
    checked = set()
    for path in paths:
        match = _NUMBERED.fullmatch(path.name)
        if not match or (path.parent, match["prefix"], match["of"]) in checked:
            continue
        checked.add((path.parent, match["prefix"], match["of"]))
        by_folder = numbers[match["prefix"], match["of"]]
        present = set().union(*by_folder.values())
        if len(present) < sum(map(len, by_folder.values())):  # each folder has its own series, and not a part of one
            present = by_folder[path.parent]
        total = int(match["total"])
        first = 1 if total in present and 0 not in present else 0
        for number in sorted(set(range(first, first + total)) - present):
            name = f"{match['prefix']}{number:0{len(match['number'])}}{match['of']}{match['suffix'] or ''}"
            missing[path.with_name(name)] = path
    return missing
