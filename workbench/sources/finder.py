"""Find the image that a table's cell names."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path

from workbench._util import files
from workbench.errors import CorruptImage, listed
from workbench.sources.image_files import find_images, is_image_file


class Finder:
    """Matches a cell to an image by its path, the end of its path, or its name without suffix."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def candidates(self, cell: str) -> list[str]:
        path = posixpath.normpath(cell.replace("\\", "/"))
        if not cell or "\0" in cell:
            return []
        if os.path.isfile(self.root / path) and is_image_file(str(self.root / path)):
            is_inside = os.path.isabs(path) and Path(path).is_relative_to(self.root)
            return [Path(path).relative_to(self.root).as_posix() if is_inside else path]
        parts = _folded(path)
        matches = []
        for found in self._by_name.get(parts[-1], []):
            # The table may give more of the path than lies under the root, or less.
            shared = min(len(parts), found.count("/") + 1) - 1
            if _folded(found)[-1 - shared : -1] == parts[-1 - shared : -1]:
                matches.append((shared, path.rsplit("/", 1)[-1] in found.rsplit("/", 1)[-1], found))
        best = max((match[:2] for match in matches), default=None)
        return [found for *quality, found in matches if tuple(quality) == best]

    def choose(self, cells: list[str], table_name: str) -> list[str | CorruptImage]:
        """One image for each cell. Of namesakes, take the one in the folder that the table is about."""
        options = [self.candidates(cell) for cell in cells]
        hits = Counter(posixpath.dirname(found) for some in options for found in some)
        chosen: list[str | CorruptImage] = []
        for some in options:
            if len(some) > 1:  # Kaggle's train/1.jpg and test/1.jpg, beside train.csv
                named = [
                    found for found in some if set(_folded(found)[:-1]) & set(re.split(r"[\W_]", table_name.casefold()))
                ]
                whole = [found for found in some if hits[posixpath.dirname(found)] >= len(cells)]
                some = next((fewer for fewer in (named, whole) if len(fewer) == 1), some)
            if len(some) == 1:
                chosen.append(some[0])
            else:
                reason = f"it could be {listed(some, 3)}; give root=" if some else "there is no such image"
                chosen.append(CorruptImage(reason))
        return chosen

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        by_name = defaultdict(list)
        for path in find_images(self.root).images:
            name = _folded(path)[-1]
            for key in {name, os.path.splitext(name)[0]}:
                by_name[key].append(path)
        return by_name


def _folded(path: str) -> list[str]:
    return files.printable(path).casefold().split("/")
