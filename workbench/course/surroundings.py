"""A lesson's folder, the learner's photo, and the pretrained weights."""

import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from workbench import samples
from workbench._util import files
from workbench.models.weights import PRESET, local_preset

_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")


@cache
def _notebook_folder() -> Path:
    """Where the kernel started. It is remembered, since `start` leaves it and its cell may be run again."""
    return Path.cwd()


def start(lesson: str) -> Path:
    """Make `work/<lesson>` the working directory, so that cells and panels write there. Gives the notebook's folder."""
    folder = _notebook_folder() / "work" / lesson
    with files.explained(f"write {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    print(f"This lesson writes into work/{lesson}.")
    return _notebook_folder()


def own_photo() -> Path:
    """The newest photo beside the notebook. If there is none, a flower stands in, and a message says so."""
    photos = [path for path in _notebook_folder().iterdir() if path.suffix.lower() in _PHOTO_SUFFIXES]
    if photos := [path for path in photos if path.is_file() and not path.name.startswith(".")]:
        photo = max(photos, key=lambda path: path.stat().st_mtime)
        print(f"Using your photo, {photo.name}.")
        return photo
    print("There is no JPEG, PNG or WebP file beside this notebook, so a sunflower stands in for your photo.")
    return samples.drawn_flowers(per_class=1, seed=1, progress=False).path / "sunflowers" / "sunflowers_000.jpg"


def has_weights(part: str) -> bool:
    """Whether the pretrained model can run with no network. If not, a message says that `part` is skipped, and why."""
    if find_spec("keras_hub") is None:
        print(f"Skipping {part}: it needs the workbench's `pretrained` extra, which is not installed.")
        return False
    if local_preset(PRESET) is None:
        print(f"Skipping {part}: it needs pretrained weights. samples.download_weights() fetches them (47 MB).")
        return False
    return True
