"""Saved models: loading one, and what it says of its optimizer."""

import json
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from workbench.backend import keras
from workbench.errors import WorkbenchError
from workbench.models.architectures import set_precision


class SavedOptimizer(NamedTuple):
    scales_loss: bool
    has_schedule: bool


def load(path: Path, policy: str, custom: Iterable[Any] = ()) -> keras.Model:
    """With no optimizer, and in this precision whichever it was saved in."""
    if "keras_hub" in _config(path):
        with suppress(ImportError):
            import keras_hub  # noqa: F401  (registers its layers)
    try:
        own = {getattr(one, "__name__", ""): one for one in custom}
        model = keras.saving.load_model(path, custom_objects=own, compile=False)
    except (TypeError, ValueError, OSError, KeyError) as error:
        raise WorkbenchError(
            f"Could not load {path}: {str(error)[-300:]}\nIf the model has layers of your own, "
            "pass their classes along: wb.open_run(path, custom=[MyLayer])."
        ) from error
    set_precision(model, policy)
    return model


def optimizer_in(path: Path) -> SavedOptimizer:
    compiled = json.dumps(json.loads(_config(path))["compile_config"])
    return SavedOptimizer("LossScaleOptimizer" in compiled, "CosineDecay" in compiled)


def _config(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        return archive.read("config.json").decode() if "config.json" in archive.namelist() else ""
