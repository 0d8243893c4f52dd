"""Pool: the examples that may be trained on, kept apart from every family that is held out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util.progress import Watcher
from workbench.data.copies import find_copies, fingerprints, prepared_image
from workbench.data.dataset import Dataset
from workbench.data.planner import UNGROUP, Families
from workbench.data.seen import Role, Seen
from workbench.data.splits import TRAIN, VALIDATION
from workbench.errors import WorkbenchError, counted
from workbench.image.preparation import Preparation
from workbench.image.stored import StoredImage


class Images(NamedTuple):
    data: Dataset
    preparations: Sequence[Preparation] = ()  # that make its images like the training images


def held_out_beside(data: Dataset, *used: Dataset, preparations: Sequence[Preparation] = ()) -> list[Images]:
    """Return the rest of the validation and test splits in the dataset that `data` was selected from."""
    source = data._catalog
    is_held_out = source.splits > TRAIN
    for part in (data, *used):
        if part._catalog is source:
            is_held_out[part.indices] = False
    return [Images(data._whole().select(is_held_out), preparations)] if is_held_out.any() else []


class Pool:
    """Finds the families of the candidates for training, of any validation images, and of other held-out ones.

    Masks that it takes or returns have a value for each candidate.
    """

    SHARES = (0.8, 0.2, 0)

    def __init__(
        self, candidates: Dataset, validation: Images | None, others: Sequence[Images], progress: Watcher
    ) -> None:
        self._path = candidates.path
        self._count = len(candidates)
        self._validation_count = 0 if validation is None else len(validation.data)
        self._parts = [Images(candidates), *filter(None, [validation]), *others]
        self._part_numbers = np.repeat(np.arange(len(self._parts)), [len(part.data) for part in self._parts])
        self._indices = np.concatenate([part.data.indices for part in self._parts])

        prints = []
        classes = []
        groups = []
        for data, preparations in self._parts:
            source = data._catalog
            prints.append(fingerprints(source, data.indices, progress, preparations))
            classes.append(candidates._catalog.classes.places_of(source.classes)[data._class_indices])
            groups += np.array(source.groups, object)[data.indices].tolist()
        self._prints = np.concatenate(prints)
        copies = find_copies(self._prints, np.concatenate(classes), self._image, progress)
        self._families = Families.of(copies, np.concatenate(classes), groups)
        self.is_unrelated = ~self._families.related_to(np.arange(self._count, len(copies)))[: self._count]

    @property
    def digests(self) -> NDArray[np.uint64]:
        return self._prints["digest"][: self._count]

    def notes(self) -> list[str]:
        """Say how many candidates are related to held-out images, or refuse if all are."""
        if not self.is_unrelated.any():
            raise self.nothing_left()
        related = int((~self.is_unrelated).sum())
        if not related:
            return []
        return [
            f"Left out {related:,} of the {self._count:,} training images, since a held-out image is a copy of each, "
            "or shares its group. wb.audit shows them."
        ]

    def nothing_left(self) -> WorkbenchError:
        related = int((~self.is_unrelated).sum())
        return WorkbenchError(
            f"Too little of {self._path} is left to train on: {related:,} of its "
            f"{counted(self._count, 'training image')} are copies of held-out ones, or share their group. Hold out "
            "other images, or split records anew with wb.convert(records, out, train_size=0.8).",
            advice=UNGROUP if any(self._families.groups) else "",
        )

    def hold_out(self, seed: int) -> NDArray[np.bool_]:
        """Pick a fifth of each class to validate on, in whole families. A few images may have none to spare."""
        positions = np.flatnonzero(self.is_unrelated)
        families = self._families.take(positions)
        splits = families.split(self.SHARES, seed)
        families.check_filled(splits, self.SHARES, self._path)
        is_held = np.zeros(self._count, bool)
        is_held[positions[splits == VALIDATION]] = True
        return is_held

    def seen(self, is_train: NDArray[np.bool_], is_held: NDArray[np.bool_], seed: int) -> Seen:
        """Record what a run does with each image. The validation images are cut in halves, in whole families."""
        roles = np.full(len(self._indices), Role.UNSEEN, np.uint8)
        roles[np.flatnonzero(is_train)] = Role.TRAINED
        validating = np.append(np.flatnonzero(is_held), self._count + np.arange(self._validation_count))
        roles[validating] = Role.FIRST_HALF + self._families.take(validating).folds(2, seed)
        filenames = [part.data._catalog.filenames[index] for part in self._parts for index in part.data.indices]
        seen = Seen.of(self._indices, roles, self._prints, self._families, filenames)
        is_left_out = np.zeros(len(roles), bool)
        is_left_out[: self._count] = ~is_train & ~is_held
        return Seen(seen.rows[~is_left_out])

    def _image(self, position: int) -> StoredImage:
        data, preparations = self._parts[self._part_numbers[position]]
        return prepared_image(data._catalog, preparations, int(self._indices[position]))
