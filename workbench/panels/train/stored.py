"""What the training panel reads from the runs on disk."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench._util.progress import Watcher
from workbench.data.dataset import Dataset
from workbench.errors import WorkbenchError
from workbench.formats.detect import open_dataset
from workbench.panels.base.settings import changed_from
from workbench.panels.train.request import TrainRequest
from workbench.tfrecord.records import Records
from workbench.training.options import DEFAULTS, TrainOptions
from workbench.training.run import Run, open_run
from workbench.training.state import STATE


def holds_run(folder: str) -> bool:
    return os.path.isfile(os.path.expanduser(f"{folder}/{STATE}"))


def trained_run(folder: str) -> Run | None:
    """Return the run in a folder, if there is one that has a model."""
    with suppress(WorkbenchError):
        run = open_run(folder)
        return run if run.best_epoch else None
    return None


def runs_beside(folder: str) -> list[str]:
    """List the folders of the runs that share a folder's parent, the newest first."""
    parent = Path(folder).parent
    states = sorted(parent.expanduser().glob(f"*/{STATE}"), key=os.path.getmtime, reverse=True)
    return [str(parent / path.parent.name) for path in states]


def is_twin(plain: Run, run: Run) -> bool:
    return plain.settings == run.settings and plain._state.data_checksum == run._state.data_checksum


def was_trained_on(run: Run, data: Dataset) -> bool:
    trained_on = run._state.trained_on
    return trained_on is None or trained_on.checksum == data._catalog.checksum()


def can_resume(run: Run, present: Dataset | None) -> bool:
    """Tell whether a run can be resumed: it is unfinished, and `present` has not overwritten the run's records."""
    source = run._state.source
    if source and isinstance(present, Records) and (run.path / source.path).resolve() == present.path.resolve():
        return not run.finished and was_trained_on(run, present)
    return not run.finished


def data_of(run: Run, present: Dataset | None, progress: Watcher) -> Dataset:
    """Return the dataset that a run was trained on: the one that is open, or else the one that the run names."""
    source = run._state.source
    if present is not None and (not source or was_trained_on(run, present)):
        return present
    if not source:
        raise WorkbenchError(f"{run.path} does not say where its dataset is. Open that dataset first.")
    data = open_dataset(os.path.normpath(run.path / source.path), progress=progress, **source.options)
    if not was_trained_on(run, data):
        raise WorkbenchError(f"{data.path} has changed since {run.path} began, so train a new run.")
    return data


def request_to_open(
    run: Run, folder: str, records: Dataset, changes: Mapping[str, Any], custom: Sequence[Any]
) -> TrainRequest:
    """Describe a stored run, with some changes to its settings."""
    settings = changed_from(TrainOptions, run.settings)
    if settings.get("model") not in DEFAULTS:  # the user's own model is loaded from the run
        settings.pop("model", None)
    options = {**settings, **changes}
    return TrainRequest(records, folder, run.recipe, options, only_opens=True, has_older_run=True, custom=custom)
