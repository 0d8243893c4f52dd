"""The flower set: found in the data folder, downloaded, or drawn."""

import hashlib
import os
import tarfile
import tempfile
import urllib.request
from functools import partial
from http.client import HTTPException
from pathlib import Path

from workbench._util import cache, files
from workbench._util.cache import data_folder
from workbench._util.folders import new_folder
from workbench._util.progress import Watcher, say, stage
from workbench._util.threads import map_all
from workbench.errors import WorkbenchError, check_number, check_seed
from workbench.formats.named import ImageFolder
from workbench.image import codec
from workbench.samples import drawn

URL = "https://storage.googleapis.com/download.tensorflow.org/example_images/flower_photos.tgz"
SHA256 = "4c54ace7911aaffe13a365c34f650e71dd5bf1be0a58b464e5a7183e3e595d9c"
SIZE = 228_813_984  # bytes
FOLDER = "flower_photos"


def has_real_flowers() -> bool:
    return all(os.path.isdir(data_folder() / FOLDER / name) for name in drawn.SPECIES)


def flowers(*, progress: Watcher = None) -> ImageFolder:
    """Open a dataset of daisies, dandelions, roses, sunflowers and tulips. This never downloads.

    Args:
        progress: False hides the line that says which flowers these are.

    Returns:
        The real photos if `download_flowers` has fetched them, and otherwise 400 drawn ones.

    Example:
        >>> samples.flowers(progress=False).class_names
        ['daisy', 'dandelion', 'roses', 'sunflowers', 'tulips']
    """
    if has_real_flowers():
        say(
            progress,
            f"Using the real flower photos in {data_folder() / FOLDER}. Their LICENSE.txt names the photographers.",
        )
        return ImageFolder(data_folder() / FOLDER)
    say(
        progress,
        f"Using drawn flowers, because {data_folder()} has no {FOLDER}. samples.download_flowers() fetches real ones.",
    )
    return drawn_flowers(progress=progress)


def drawn_flowers(
    out: files.PathLike | None = None, *, per_class: int = 80, seed: int = 0, progress: Watcher = None
) -> ImageFolder:
    """Draw flowers of five species, into a folder for each.

    Args:
        out: A new folder. By default they are drawn once, into the cache.
        per_class: How many images each species gets, at least 1.
        seed: The same seed draws the same flowers.
        progress: False for no bar, or a function that gets each `Progress`.

    Returns:
        The folder, as a dataset.

    Example:
        >>> len(samples.drawn_flowers("drawn", per_class=2))
        10
    """
    check_number("per_class", per_class, 1, whole=True)
    check_seed(seed)
    cached = cache.folder() / f"drawn-flowers-{drawn.VERSION}-{per_class}-{seed}" / "drawn_flowers"
    folder = cached if out is None else files.local_path(out)
    if out is None and folder.is_dir():
        return ImageFolder(folder)

    def draw(job: tuple[str, int]) -> None:
        species, number = job
        data = codec.encode(drawn.flower(species, seed, number), "jpeg", 88)
        files.write_bytes(draft / species / f"{species}_{number:03d}.jpg", data)

    jobs = [(species, number) for species in drawn.SPECIES for number in range(per_class)]
    with new_folder(folder) as draft:
        map_all(draw, jobs, progress, "Drawing flowers")
    return ImageFolder(folder)


def download_flowers(*, url: str = URL, sha256: str = SHA256, progress: Watcher = None) -> ImageFolder:
    """Fetch TensorFlow's 3,670 flower photos (229 MB, CC BY 2.0) into the data folder, unless they are there.

    The data folder is the one in the variable `WORKBENCH_DATA`, or else the user's cache.

    Args:
        url: Where the archive is, such as a mirror for a classroom.
        sha256: The checksum that the archive must have.
        progress: False for no bar, or a function that gets each `Progress`.

    Returns:
        The photos, as a dataset. From now on `flowers` gives these.
    """
    folder = data_folder() / FOLDER
    if has_real_flowers():
        return ImageFolder(folder)
    with new_folder(folder) as draft, tempfile.TemporaryFile(dir=draft.parent) as archive:
        digest = hashlib.sha256()
        try:
            with (
                urllib.request.urlopen(url, timeout=30) as response,
                stage(progress, "Downloading flowers", int(response.headers.get("Content-Length", SIZE))) as advance,
            ):
                for block in iter(partial(response.read, 1 << 18), b""):
                    digest.update(block)
                    advance(archive.write(block))
        except (OSError, HTTPException) as error:
            raise WorkbenchError(
                f"Could not download {url}: {error}. Fetch it elsewhere and unpack it into {folder.parent}, "
                "or continue with the drawn flowers."
            ) from error
        if digest.hexdigest() != sha256:
            raise WorkbenchError(f"The download from {url} has the wrong checksum, so it was deleted. Try again.")
        archive.seek(0)
        with tarfile.open(fileobj=archive) as tar:
            for member in tar:
                parts = Path(member.name).parts
                content = tar.extractfile(member) if member.isfile() else None
                if content and parts[0] == FOLDER and ".." not in parts:
                    files.write_bytes(draft.joinpath(*parts[1:]), content.read())
    return ImageFolder(folder)
