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
from workbench.image.fingerprint import MIRROR, WIDE_FINGERPRINT, directions

_SHARES = (0.8, 0.2, 0)  # of train, validation and test, where a dataset has no splits
# The file format of Seen. Groups are hashed, and 0 stands for none.
_ROW = np.dtype([("index", "<u4"), ("role", "u1"), ("family", "<u4"), ("group", "<u8"), *WIDE_FINGERPRINT.descr])
# A run stores only fingerprints, so a match cannot be confirmed on the pixels. To count as a copy, an image must be
# this similar to one of the run's, and three times closer to it than to any other family.
_LEAST_COSINE = 0.95
_CLOSER = 3**2  # squared, because 1 - cosine grows with the square of the distance
_ROUNDING = 1e-4  # the error in a cosine that comes from storing fingerprints as bytes
_MOST_COSINES = 1 << 22  # in one array
_NO_INDEX = 2**32 - 1  # for an image that only an earlier run had


class Role(IntEnum):
    """A lower role has had more influence on the model."""

    TRAINED = 0
    FIRST_HALF = 1  # of the validation images
    SECOND_HALF = 2
    UNSEEN = 3


VALIDATING = (Role.FIRST_HALF, Role.SECOND_HALF)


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
        with files.replacing(path, durable=True) as draft, files.explained(f"write {path}"):
            np.save(draft, self.rows)

    def rows_of(self, *roles: Role) -> NDArray[np.void]:
        return self.rows[np.isin(self.rows["role"], roles)]

    @property
    def halves(self) -> NDArray[np.uint8]:
        """0 or 1 for each validation image, in the order in which the run validates."""
        return self.rows_of(*VALIDATING)["role"] - np.uint8(Role.FIRST_HALF)

    def roles_of(self, prints: NDArray[np.void], groups: Sequence[str | None] = ()) -> NDArray[np.uint8]:
        """Return the role of each image, or else the lowest role of its look-alikes and of its group's members."""
        roles = self._roles_by("digest", prints["digest"])
        unknown = np.flatnonzero(~np.isin(prints["digest"], self.rows["digest"]))
        relatives_roles = [self._roles_by_look(column, prints[column][unknown]) for column in ("terms", "center")]
        if groups:
            relatives_roles.append(self._roles_by("group", _hashes(groups)[unknown]))
        roles[unknown] = np.min(relatives_roles, axis=0)
        return roles

    def validates_like(self, other: "Seen") -> bool:
        """Tell whether two runs validated on the same images, even if those were stored at other sizes."""
        mine = self.rows_of(*VALIDATING)
        theirs = other.rows_of(*VALIDATING)
        return len(mine) == len(theirs) and Role.UNSEEN not in Seen(mine).roles_of(theirs)

    def after(self, earlier: "Seen") -> "Seen":
        """Add the images that the `start_from` run trained on, so that they never count as unseen."""
        trained = earlier.rows_of(Role.TRAINED)
        inherited = trained[self.roles_of(trained) != Role.TRAINED]
        inherited["index"] = _NO_INDEX
        inherited["family"] += self.rows["family"].max() + 1
        return Seen(np.concatenate([self.rows, inherited]))

    def _roles_by(self, column: str, keys: NDArray[np.uint64]) -> NDArray[np.uint8]:
        """Return for each key the lowest role of the rows that have it in this column. The key 0 matches nothing."""
        roles = np.full(len(keys), Role.UNSEEN, np.uint8)
        for role in (Role.SECOND_HALF, Role.FIRST_HALF, Role.TRAINED):
            roles[np.isin(keys, self.rows_of(role)[column]) & (keys != 0)] = role
        return roles

    def _roles_by_look(self, column: str, terms: NDArray[np.int8]) -> NDArray[np.uint8]:
        """Return for each fingerprint the role of the row that it clearly matches in this column, if there is one."""
        roles = np.full(len(terms), Role.UNSEEN, np.uint8)
        known = directions(self.rows[column])
        for block in chunks(len(terms), max(1, _MOST_COSINES // len(known))):
            vectors = directions(terms[block])
            as_they_are = vectors @ known.T
            either_way = np.maximum(as_they_are, (vectors * MIRROR) @ known.T)
            for row in np.flatnonzero(either_way.max(axis=1) > _LEAST_COSINE):
                # The image as it is comes first, since its mirror image may be another example, as `d` is for `b`.
                match = self._clear_match(as_they_are[row])
                if match is None:
                    match = self._clear_match(either_way[row])
                if match is not None:
                    roles[block[row]] = self.rows["role"][match]
        return roles

    def _clear_match(self, cosines: NDArray[np.float32]) -> int | None:
        """Return the row that an image is most like, if it is far closer to that than to any other family."""
        families = self.rows["family"]
        nearest = int(cosines.argmax())
        runner_up = cosines[families != families[nearest]].max(initial=0)
        stands_out = _CLOSER * (1 - cosines[nearest] + _ROUNDING) < 1 - runner_up
        return nearest if cosines[nearest] > _LEAST_COSINE and stands_out else None


class Pool:
    """The candidates for training, and their families together with those of every held-out image.

    Masks that it takes or returns have a value for each candidate. `earlier` is the record of a run whose weights
    the new one starts from. Images that the earlier run trained on are never used for validation.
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
        # Its own arrays have the candidates first, then the validation images, and then any other held-out images.
        used = [candidates] if validation is None else [candidates, validation]
        parts = [*used, *held_out_beside(used)]
        self._indices = np.concatenate([part.indices for part in parts])
        self._validation_positions = np.arange(self._count, sum(len(part.indices) for part in used))
        self._families, self._prints = find_families(parts, progress)
        is_related = self._families.related_to(np.arange(self._count, len(self._indices)))[: self._count]
        self.is_unrelated = ~is_related
        self._related_count = int(is_related.sum())
        self._earlier = earlier
        self._earlier_splits = np.full(len(self._indices), UNSPLIT, np.int8)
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
        rows = np.zeros(len(self._indices), _ROW)
        rows["index"] = self._indices
        rows["family"] = self._families.labels
        rows["group"] = _hashes(self._families.groups)
        rows[["digest", "terms", "center"]] = self._prints
        rows["role"] = Role.UNSEEN
        rows["role"][np.flatnonzero(is_train)] = Role.TRAINED
        was_trained = self._earlier_splits == TRAIN
        validating = np.append(np.flatnonzero(is_held), self._validation_positions)
        validating = validating[~was_trained[validating]]
        if not len(validating):
            raise WorkbenchError(
                f"The run in start_from trained on all the validation images of {self._path}, which would "
                "inflate the new run's score. Validate on other images. wb.extend adds images to records and keeps "
                "their splits."
            )
        rows["role"][validating] = Role.FIRST_HALF + self._families.take(validating).folds(2, seed)
        # Images that were left out get no row, so that they later take the role of their relatives.
        is_left_out = was_trained & (rows["role"] == Role.UNSEEN)
        is_left_out[: self._count] |= ~is_train & ~is_held
        seen = Seen(rows[~is_left_out])
        return seen.after(self._earlier) if self._earlier else seen


def held_out_beside(used: Sequence[Images]) -> list[Images]:
    """Return the rest of the validation and test splits in the catalogs that some images were selected from."""
    rests: dict[int, Images] = {}  # by the identity of their catalog
    for part in used:
        held_out = part._replace(indices=np.flatnonzero(part.catalog.splits > TRAIN))
        rest = rests.get(id(part.catalog), held_out)
        rests[id(part.catalog)] = rest._replace(indices=np.setdiff1d(rest.indices, part.indices))
    return [rest for rest in rests.values() if len(rest.indices)]


def _hashes(texts: Iterable[str | None]) -> NDArray[np.uint64]:
    hashes = (xxhash.xxh3_64_intdigest(text.encode(errors="replace")) if text else 0 for text in texts)
    return np.fromiter(hashes, np.uint64)
