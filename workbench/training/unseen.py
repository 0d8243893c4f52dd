"""Which images of a dataset give a run an honest score, and which of its epochs scores each."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util.progress import Watcher
from workbench.data import subsets
from workbench.data.dataset import Dataset
from workbench.data.holdout import Role, Seen
from workbench.data.model_input import pending
from workbench.data.planner import fingerprints
from workbench.data.splits import TEST, VALIDATION
from workbench.errors import WorkbenchError
from workbench.image.preparation import sizings
from workbench.training.state import RunState


class Scored(NamedTuple):
    data: Dataset
    epochs: NDArray[np.int64]  # whose checkpoint scores each example
    is_trained: NDArray[np.bool_]
    notes: list[str]


def choose(data: Dataset, split: str | None, state: RunState, seen: Seen | None, progress: Watcher) -> Scored:
    """Take a split as `Run.evaluate` does. Images that were trained on stay only if they were asked for."""
    is_held_by_run = split == "validation" and split not in data.splits
    part, notes = subsets.training_part(data) if is_held_by_run else subsets.evaluation_part(data, split)
    wants_all = split == "all" or "train" in (split, subsets.selected_split(data))
    if seen is None:
        roles = _released_roles(part, state, must_know=not wants_all)
    else:
        roles = _roles(part, state, seen, progress)
        if not wants_all:
            _check_comparable(part, state)
    is_trained = roles == Role.TRAINED
    if wants_all:
        return Scored(part, np.full(len(part), state.best_epoch), is_trained, notes)

    is_validating = np.isin(roles, (Role.FIRST_HALF, Role.SECOND_HALF))
    is_scored = is_validating if is_held_by_run else ~is_trained
    if not is_scored.any():
        cause = "validated on none of" if is_held_by_run else "trained on all of"
        raise WorkbenchError(
            f"The model {cause} these images of {data.path} ({len(part):,}), or on their copies or groups.",
            advice='Give it other images, or score these all the same with {split="all"}.',
        )
    if is_trained.any():
        notes.append(
            f"Left out {is_trained.sum():,} of the {len(part):,} images, since the model trained on them, or on "
            'their copies or groups. split="all" scores them too.'
        )
    scoring = (state.epochs_done,) * 2 if seen is None else state.scoring_epochs
    epochs = np.array([0, *scoring, state.best_epoch])[roles]
    if (epochs[is_validating] != state.best_epoch).any():
        used = " and ".join(f"epoch {epoch}" for epoch in sorted(set(scoring)))
        notes.append(
            f"Validation images chose epoch {state.best_epoch} as the model, which would flatter it. So each is "
            f"scored by an epoch that it did not choose: {used}."
        )
    return Scored(part.select(is_scored), epochs[is_scored], is_trained[is_scored], notes)


def _roles(data: Dataset, state: RunState, seen: Seen, progress: Watcher) -> NDArray[np.uint8]:
    catalog = data._catalog
    indices = data.indices
    preparations = pending(data, state.preparations, state.channels).preparations
    prints = fingerprints(catalog, indices, progress, preparations)
    return seen.roles_of(prints, data._groups)


def _check_comparable(data: Dataset, state: RunState) -> None:
    """Refuse images that are framed so unlike the training images that a copy could not be recognized."""
    if sizings(state.preparations):  # then `pending` frames these alike, or refuses them
        return
    for (height, width), fit in sizings(data._catalog.schema.history):
        if fit == "pad" or (fit == "crop" and height != width):
            raise WorkbenchError(
                f"The images in {data.path} were stored at {height} × {width} by {fit}, and the training images at "
                "their own size, so it cannot be told whether the model trained on some. Give the original images.",
                advice='If it trained on none of them, give {split="all"}.',
            )


def _released_roles(data: Dataset, state: RunState, *, must_know: bool) -> NDArray[np.uint8]:
    """Runs before format 4 list their examples by index in one dataset, and those of format 1 not even so."""
    catalog = data._catalog
    indices = data.indices
    splits = catalog.splits[indices]
    trained_on = state.trained_on
    if trained_on and trained_on.count == len(catalog) and trained_on.checksum == catalog.checksum():
        roles = np.where(splits == TEST, Role.UNSEEN, Role.FIRST_HALF)
        roles[trained_on.mask[indices]] = Role.TRAINED
        return roles.astype(np.uint8)
    if trained_on:
        may_be_trained = bool(trained_on.known(catalog.filenames[index] for index in indices.tolist()))
    else:
        may_be_trained = not subsets.is_held_out(data).all()
    if may_be_trained and must_know:
        raise WorkbenchError(
            f"The model may have trained on some images of {data.path}, and its run is too old to tell on which.",
            advice='Score the dataset that it trained on, or give {split="all"} if these images are new.',
        )
    return np.where(splits == VALIDATION, Role.FIRST_HALF, Role.UNSEEN).astype(np.uint8)
