"""Keeping held-out images apart from training images, and the record of which were which in a run."""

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
from workbench._util.progress import Watcher
from workbench._util.threads import chunks
from workbench.data.catalog import Images
from workbench.data.planner import UNGROUP, Families, find_families
from workbench.data.splits import TRAIN, UNSPLIT, VALIDATION
from workbench.errors import WorkbenchError, counted
from workbench.image.fingerprint import WIDE_FINGERPRINT, directions

_SHARES = (0.8, 0.2, 0)  # of train, validation and test, where a dataset has no splits
# The file format of Seen. Groups are hashed, and 0 stands for none.
_ROW = np.dtype([("index", "<u4"), ("role", "u1"), ("family", "<u4"), ("group", "<u8"), *WIDE_FINGERPRINT.descr])
# With no pixels for a closer look, a copy must be this similar, and three times closer than any other family is.
_SAME = 0.95
_CLOSER = 3**2  # in 1 - cosine, which goes by the square of the distance
_ROUNDING = 1e-4  # what rounding the terms does to a cosine
_MOST_COSINES = 1 << 24  # at a time
_NO_INDEX = 2**32 - 1  # of an image that only an earlier run had


class Role(IntEnum):
    """A lower role has had more influence on the model."""

    TRAINED = 0
    FIRST_HALF = 1  # of the validation images
    SECOND_HALF = 2
    UNSEEN = 3


@dataclass(frozen=True, eq=False)
class Seen:
    """What a run did with each image, kept so that the images are recognized in any dataset."""

    rows: NDArray[np.void]

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            rows = np.lib.format.read_array(io.BytesIO(files.read_bytes(path)))
            documents.require(rows.dtype == _ROW and rows.ndim == 1, "it is not a list of a run's images")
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

    def roles_of(self, prints: NDArray[np.void], groups: Sequence[str | None]) -> NDArray[np.uint8]:
        """Return the role of each image, or else that of a look-alike or of a member of its group."""
        roles = self._roles_by("digest", prints["digest"])
        unknown = np.flatnonzero(~np.isin(prints["digest"], self.rows["digest"]))
        by_kinship = [
            self._roles_by_look("terms", prints["terms"][unknown]),
            self._roles_by_look("center", prints["center"][unknown]),
            self._roles_by("group", _hashes(groups)[unknown]),
        ]
        roles[unknown] = np.min(by_kinship, axis=0)
        return roles

    def validates_like(self, other: "Seen") -> bool:
        """Tell whether two runs validated on the same images, even if those were stored at other sizes."""
        halves = (Role.FIRST_HALF, Role.SECOND_HALF)
        mine, theirs = (seen.rows[np.isin(seen.rows["role"], halves)] for seen in (self, other))
        return len(mine) == len(theirs) and bool(
            np.isin(Seen(mine).roles_of(theirs, [None] * len(theirs)), halves).all()
        )

    def after(self, earlier: "Seen") -> "Seen":
        """Add the images that the first weights had trained on, so that they never count as new."""
        trained = earlier.rows[earlier.rows["role"] == Role.TRAINED]
        inherited = trained[self.roles_of(trained, [None] * len(trained)) != Role.TRAINED]
        inherited["index"] = _NO_INDEX
        inherited["family"] += self.rows["family"].max() + 1
        return Seen(np.concatenate([self.rows, inherited]))

    def _roles_by(self, column: str, keys: NDArray[np.uint64]) -> NDArray[np.uint8]:
        roles = np.full(len(keys), Role.UNSEEN, np.uint8)
        for role in (Role.SECOND_HALF, Role.FIRST_HALF, Role.TRAINED):
            roles[np.isin(keys, self.rows[column][self.rows["role"] == role]) & (keys != 0)] = role
        return roles

    def _roles_by_look(self, column: str, terms: NDArray[np.int8]) -> NDArray[np.uint8]:
        roles = np.full(len(terms), Role.UNSEEN, np.uint8)
        known = directions(self.rows[column])
        families = self.rows["family"]
        for block in chunks(len(terms), max(1, _MOST_COSINES // len(known))):
            cosines = directions(terms[block]) @ known.T
            for row in np.flatnonzero(cosines.max(axis=1) > _SAME):
                nearest = cosines[row].argmax()
                runner_up = cosines[row][families != families[nearest]].max(initial=0)
                if _CLOSER * (1 - cosines[row, nearest] + _ROUNDING) < 1 - runner_up:
                    roles[block[row]] = self.rows["role"][nearest]
        return roles


class Pool:
    """The candidates for training, and their families together with those of every held-out image.

    Masks that it takes or returns have a value for each candidate. `earlier` is the record of a run whose weights
    the new one starts from. What that trained on can never validate.
    """

    def __init__(
        self,
        candidates: Images,
        validation: Images | None = None,
        progress: Watcher = None,
        earlier: Seen | None = None,
    ) -> None:
        self._path = candidates.catalog.path
        self._count = len(candidates.indices)
        self._validation_count = 0 if validation is None else len(validation.indices)
        used = [candidates, *filter(None, [validation])]
        self._parts = [*used, *held_out_beside(used)]
        self._families, self._prints = find_families(self._parts, progress)
        self.is_unrelated = ~self._families.related_to(np.arange(self._count, len(self._prints)))[: self._count]
        self._related_count = int((~self.is_unrelated).sum())
        self._earlier = earlier
        self._earlier_splits = np.full(len(self._prints), UNSPLIT, np.int8)
        if earlier:
            roles = earlier.roles_of(self._prints, self._families.groups.tolist())
            self._earlier_splits[roles != Role.UNSEEN] = VALIDATION
            self._earlier_splits[self._families.related_to(roles == Role.TRAINED)] = TRAIN

    def notes(self) -> list[str]:
        """Say how many candidates are related to held-out images, or refuse if all are."""
        if self._related_count == self._count:
            raise self.nothing_left()
        if not self._related_count:
            return []
        return [
            f"Left out {self._related_count:,} of the {self._count:,} training images, since each has a copy or a "
            "member of its group among the held-out images. wb.audit shows them."
        ]

    def nothing_left(self) -> WorkbenchError:
        return WorkbenchError(
            f"Too little of {self._path} is left to train on: {self._related_count:,} of its "
            f"{counted(self._count, 'training image')} are copies of held-out ones, or share their group. Hold out "
            "other images, or split again with wb.convert(records, out, train_size=0.8). If the dataset is not "
            "records yet, convert it first.",
            advice=UNGROUP if any(self._families.groups) else "",
        )

    def hold_out(self, seed: int) -> NDArray[np.bool_]:
        """Pick a fifth of each class to validate on, keeping families together. A tiny dataset may give none."""
        positions = np.flatnonzero(self.is_unrelated)
        families = self._families.take(positions)
        splits = families.split(_SHARES, seed, self._earlier_splits[positions])
        families.check_filled(splits, _SHARES, self._path)
        return np.isin(np.arange(self._count), positions[splits == VALIDATION])

    def hold_out_as_format_1(self, seed: int) -> NDArray[np.bool_]:
        """Pick the fifth that a run of format 1 held out, which kept only exact copies together."""
        families = Families.of(self._prints["digest"][: self._count], self._families.classes[: self._count])
        return families.split(_SHARES, seed) != TRAIN

    def seen(self, is_train: NDArray[np.bool_], is_held: NDArray[np.bool_], seed: int) -> Seen:
        """Record what a run does with each image. The validation images are halved, keeping families together."""
        rows = np.zeros(len(self._prints), _ROW)
        rows["index"] = np.concatenate([part.indices for part in self._parts])
        rows["family"] = self._families.labels
        rows["group"] = _hashes(self._families.groups)
        rows[["digest", "terms", "center"]] = self._prints
        rows["role"] = Role.UNSEEN
        rows["role"][np.flatnonzero(is_train)] = Role.TRAINED
        validating = np.append(np.flatnonzero(is_held), self._count + np.arange(self._validation_count))
        is_spent = self._earlier_splits == TRAIN
        validating = validating[~is_spent[validating]]
        if not len(validating):
            raise WorkbenchError(
                f"The run in start_from trained on all the validation images of {self._path}, which would "
                "inflate the new run's score. Validate on other images. wb.extend adds images to records and keeps "
                "their splits."
            )
        rows["role"][validating] = Role.FIRST_HALF + self._families.take(validating).folds(2, seed)
        is_dropped = is_spent & (rows["role"] == Role.UNSEEN)
        is_dropped[: self._count] |= ~is_train & ~is_held
        seen = Seen(rows[~is_dropped])
        return seen.after(self._earlier) if self._earlier else seen


def held_out_beside(used: Sequence[Images]) -> list[Images]:
    """Return the rest of the validation and test splits in the catalogs that some images were selected from."""
    rests: dict[int, Images] = {}
    for part in used:
        rest = rests.get(id(part.catalog)) or part._replace(indices=np.flatnonzero(part.catalog.splits > TRAIN))
        rests[id(part.catalog)] = rest._replace(indices=np.setdiff1d(rest.indices, part.indices))
    return [rest for rest in rests.values() if len(rest.indices)]


def _hashes(texts: Iterable[str | None]) -> NDArray[np.uint64]:
    hashes = (xxhash.xxh3_64_intdigest(text.encode(errors="replace")) if text else 0 for text in texts)
    return np.fromiter(hashes, np.uint64)
