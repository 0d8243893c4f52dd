"""Seen: what a run did with each image, kept so that the images are known again in any dataset."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench._util import documents, files
from workbench._util.threads import chunks
from workbench.data.planner import Families
from workbench.image.fingerprint import FINGERPRINT, directions

# The file's format. Names and groups are hashed, and 0 stands for none.
_ROW = np.dtype(
    [("index", "<u4"), ("role", "u1"), ("family", "<u4"), ("name", "<u8"), ("group", "<u8"), *FINGERPRINT.descr]
)
# With no pixels for a closer look, a copy must be this similar, and three times closer than any other family is.
_SAME = 0.997
_CLOSER = 3**2  # in 1 - cosine, which goes by the square of the distance
_MOST_COSINES = 1 << 24  # at a time


class Role(IntEnum):
    """A lower role has had more of a say in the model."""

    TRAINED = 0
    FIRST_HALF = 1  # of the validation images
    SECOND_HALF = 2
    UNSEEN = 3


@dataclass(frozen=True, eq=False)
class Seen:
    rows: NDArray[np.void]

    @classmethod
    def of(
        cls,
        indices: NDArray[np.int64],
        roles: NDArray[np.uint8],
        prints: NDArray[np.void],
        families: Families,
        filenames: Sequence[str | None],
    ) -> Self:
        rows = np.zeros(len(indices), _ROW)
        rows["index"] = indices
        rows["role"] = roles
        rows["family"] = families.labels
        rows["name"] = _hashes(filenames)
        rows["group"] = _hashes(families.groups)
        rows["digest"] = prints["digest"]
        rows["terms"] = prints["terms"]
        return cls(rows)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            rows = np.lib.format.read_array(io.BytesIO(files.read_bytes(path)))
            documents.require(rows.dtype == _ROW and rows.ndim == 1, "it is no list of a run's images")
        except ValueError as error:
            raise documents.invalid(path, error) from error
        return cls(rows)

    def save(self, path: Path) -> None:
        content = io.BytesIO()
        np.save(content, self.rows)
        files.write_bytes(path, content.getvalue(), durable=True)

    def indices(self, *roles: Role) -> NDArray[np.int64]:
        return self.rows["index"][np.isin(self.rows["role"], roles)].astype(np.int64)

    @property
    def halves(self) -> NDArray[np.uint8]:
        """0 or 1 for each validation image, in the order in which the run validates."""
        roles = self.rows["role"]
        return roles[np.isin(roles, (Role.FIRST_HALF, Role.SECOND_HALF))] - np.uint8(Role.FIRST_HALF)

    def roles_of(
        self, prints: NDArray[np.void], groups: Sequence[str | None], filenames: Sequence[str | None]
    ) -> NDArray[np.uint8]:
        """Return the role of each image, or else that of an image with its look, its group or its file name.

        Pass file names only where the images were cropped or padded differently, so that their look cannot tell.
        """
        roles = self._roles_by("digest", prints["digest"])
        unknown = np.flatnonzero(~np.isin(prints["digest"], self.rows["digest"]))
        by_kinship = [
            self._roles_by_look(prints["terms"][unknown]),
            self._roles_by("group", _hashes(groups)[unknown]),
            self._roles_by("name", _hashes(filenames)[unknown]),
        ]
        roles[unknown] = np.min(by_kinship, axis=0)
        return roles

    def _roles_by(self, column: str, keys: NDArray[np.uint64]) -> NDArray[np.uint8]:
        roles = np.full(len(keys), Role.UNSEEN, np.uint8)
        for role in (Role.SECOND_HALF, Role.FIRST_HALF, Role.TRAINED):
            roles[np.isin(keys, self.rows[column][self.rows["role"] == role]) & (keys != 0)] = role
        return roles

    def _roles_by_look(self, terms: NDArray[np.int8]) -> NDArray[np.uint8]:
        roles = np.full(len(terms), Role.UNSEEN, np.uint8)
        known = directions(self.rows["terms"])
        families = self.rows["family"]
        for block in chunks(len(terms), max(1, _MOST_COSINES // len(known))):
            cosines = directions(terms[block]) @ known.T
            for row in np.flatnonzero(cosines.max(axis=1) > _SAME):
                nearest = cosines[row].argmax()
                runner_up = cosines[row][families != families[nearest]].max(initial=0)
                if _CLOSER * (1 - cosines[row, nearest]) < 1 - runner_up:
                    roles[block[row]] = self.rows["role"][nearest]
        return roles


def _hashes(texts: Iterable[str | None]) -> NDArray[np.uint64]:
    hashes = (xxhash.xxh3_64_intdigest(text.encode(errors="replace")) if text else 0 for text in texts)
    return np.fromiter(hashes, np.uint64)
