"""A lesson's folder, the learner's photo, and the pretrained weights."""

import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from workbench import samples
from workbench._util import files
from workbench.errors import CorruptImage
from workbench.image import codec
from workbench.models.weights import PRESET, local_preset


@cache
def _notebook_folder() -> Path:
    """Remember where the kernel started, since `start` leaves that folder and its cell may be run again."""
    return Path.cwd()


def start(lesson: str) -> Path:
    """Make `work/<lesson>` the working directory, so that cells and panels write there.

    Args:
        lesson: The name of the folder, such as "01".

    Returns:
        The notebook's own folder.
    """
    folder = _notebook_folder() / "work" / lesson
    with files.explained(f"write {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    print(f"This lesson writes into work/{lesson}.")
    return _notebook_folder()


def own_photo() -> Path:
    """Find the newest photo next to the notebook, and print its name.

    Returns:
        Its path, or that of a drawn flower if there is no photo that can be read.
    """
    photos = [path for path in _notebook_folder().glob("[!.]*") if path.suffix.lower() in codec.SUFFIXES]
    for photo in sorted(filter(Path.is_file, photos), key=os.path.getmtime, reverse=True):
        try:
            codec.decode(photo.read_bytes())
        except CorruptImage as error:
            print(f"Cannot read {photo.name}: {error}. Save it as a JPEG, and run this cell again.")
            continue
        print(f"Using your photo, {photo.name}.")
        return photo
    print("There is no readable photo next to this notebook, so a sunflower is used instead.")
    return samples.drawn_flowers(per_class=1, seed=1, progress=False).path / "sunflowers" / "sunflowers_000.jpg"


def has_weights(part: str) -> bool:
    """Tell whether the pretrained model can run with no network, and if not, print why.

    Args:
        part: What will be skipped without the weights, such as "transfer learning".

    Example:
        >>> if course.has_weights("transfer learning"):
        ...     print("Skipping nothing.")
        Skipping ...
    """
    if find_spec("keras_hub") is None:
        print(f"Skipping {part}: it needs the workbench's `pretrained` extra, which is not installed.")
        return False
    if local_preset(PRESET) is None:
        print(f"Skipping {part}: it needs pretrained weights. samples.download_weights() downloads them (47 MB).")
        return False
    return True
