"""Which images of a dataset give a run an honest score, and which of its epochs scores each."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util.progress import Watcher
from workbench.data import parts
from workbench.data.copies import fingerprints
from workbench.data.dataset import Dataset
from workbench.data.pending import pending
from workbench.data.seen import Role, Seen
from workbench.data.splits import TEST, VALIDATION
from workbench.errors import WorkbenchError
from workbench.image.preparation import sizings
from workbench.training.state import State


class Choice(NamedTuple):
    data: Dataset
    epochs: NDArray[np.int64]  # whose checkpoint scores each example
    is_trained: NDArray[np.bool_]
    notes: list[str]


def choose(data: Dataset, split: str | None, state: State, seen: Seen | None, progress: Watcher) -> Choice:
    """Take a split as `Run.evaluate` does. Images that were trained on stay only if they were asked for."""
    is_held_by_run = split == "validation" and split not in data.splits
    part, notes = parts.training_part(data) if is_held_by_run else parts.evaluation_part(data, split)
    wants_all = split == "all" or "train" in (split, parts.selected_split(data))
    if seen is None:
        roles = _released_roles(part, state, must_know=not wants_all)
    else:
        roles = _roles(part, state, seen, progress)
    is_trained = roles == Role.TRAINED
    if wants_all:
        return Choice(part, np.full(len(part), state.best_epoch), is_trained, notes)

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
    return Choice(part.select(is_scored), epochs[is_scored], is_trained[is_scored], notes)


def _roles(data: Dataset, state: State, seen: Seen, progress: Watcher) -> NDArray[np.uint8]:
    source = data._catalog
    indices = data.indices
    preparations = pending(data, state.preparations, state.channels).preparations
    prints = fingerprints(source, indices, progress, preparations)
    is_sized_alike = sizings([*source.schema.history, *preparations]) == sizings(state.preparations)
    filenames = [None if is_sized_alike else source.filenames[index] for index in indices.tolist()]
    return seen.roles_of(prints, np.array(source.groups, object)[indices].tolist(), filenames)


def _released_roles(data: Dataset, state: State, *, must_know: bool) -> NDArray[np.uint8]:
    """Runs before format 4 list their examples by index in one dataset, and those of format 1 not even so."""
    source = data._catalog
    indices = data.indices
    splits = source.splits[indices]
    trained_on = state.trained_on
    if trained_on and trained_on.count == len(source) and trained_on.checksum == source.checksum():
        roles = np.where(splits == TEST, Role.UNSEEN, Role.FIRST_HALF)
        roles[trained_on.mask[indices]] = Role.TRAINED
        return roles.astype(np.uint8)
    if trained_on:
        may_be_trained = bool(trained_on.known(source.filenames[index] for index in indices.tolist()))
    else:
        may_be_trained = not parts.is_held_out(data).all()
    if may_be_trained and must_know:
        raise WorkbenchError(
            f"The model may have trained on some images of {data.path}, and its run is too old to tell on which.",
            advice='Score the dataset that it trained on, or give {split="all"} if these images are new.',
        )
    return np.where(splits == VALIDATION, Role.FIRST_HALF, Role.UNSEEN).astype(np.uint8)
