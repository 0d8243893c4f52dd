"""Groups: examples that belong in one split, such as one patient's images or one photo's altered copies."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.data.splits import UNSPLIT, split_names

_ROBOFLOW = re.compile(r"(?:.*/)??(?:([^/]+)/)?([^/]+)\.rf\.[0-9A-Za-z]{16,}\.\w+")


def group_of_file(filename: str | None) -> str | None:
    """Roboflow names each altered copy of a photo `PHOTO.rf.HASH.jpg`. Two class folders may each have a PHOTO."""
    if not filename or ".rf." not in filename or not (match := _ROBOFLOW.fullmatch(filename)):
        return None
    folder, photo = match.groups()
    return photo if folder in (None, "images") or split_names([folder])[folder] else f"{folder}/{photo}"


def in_several_splits(groups: Sequence[str | None], splits: NDArray[np.int8]) -> dict[str, list[int]]:
    """The positions of each group that does not keep to one split."""
    members = defaultdict(list)
    for position, group in enumerate(groups):
        if group is not None:
            members[group].append(position)
    of = splits.tolist()
    return {group: own for group, own in members.items() if len({of[position] for position in own} - {UNSPLIT}) > 1}
