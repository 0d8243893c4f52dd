"""The flower set: found in the data folder, downloaded, or drawn."""

import hashlib
import os
import tarfile
import tempfile
import urllib.request
from http.client import HTTPException
from pathlib import Path

from workbench._util import cache, files
from workbench._util.cache import data_folder
from workbench._util.folders import new_folder
from workbench._util.progress import Watcher, say, stage
from workbench._util.threads import ordered_map
from workbench.errors import WorkbenchError, check_number, check_seed
from workbench.formats.folder import ImageFolder
from workbench.image import codec
from workbench.samples import drawn

URL = "https://storage.googleapis.com/download.tensorflow.org/example_images/flower_photos.tgz"
SHA256 = "4c54ace7911aaffe13a365c34f650e71dd5bf1be0a58b464e5a7183e3e595d9c"
SIZE = 228_813_984  # bytes
FOLDER = "flower_photos"


class Flowers(ImageFolder):
    """An ImageFolder of daisies, dandelions, roses, sunflowers and tulips."""

    def __init__(self, path: Path, *, is_real: bool) -> None:
        super().__init__(path)
        self.is_real = is_real


def has_real_flowers() -> bool:
    return all(os.path.isdir(data_folder() / FOLDER / name) for name in drawn.SPECIES)


def flowers(*, progress: Watcher = None) -> Flowers:
    """The real photos if they are in the data folder, and otherwise drawn ones. Never downloads."""
    if has_real_flowers():
        say(
            progress,
            f"Using the real flower photos in {data_folder() / FOLDER}. Their LICENSE.txt names the photographers.",
        )
        return Flowers(data_folder() / FOLDER, is_real=True)
    say(
        progress,
        f"Using drawn flowers, as {data_folder()} has no {FOLDER}. samples.download_flowers() fetches real ones.",
    )
    return drawn_flowers(progress=progress)


def drawn_flowers(
    out: files.PathLike | None = None, *, per_class: int = 80, seed: int = 0, progress: Watcher = None
) -> Flowers:
    """Draw flowers into the new folder `out`, or else once into the cache. One seed gives one set."""
    check_number("per_class", per_class, 1, whole=True)
    check_seed(seed)
    cached = cache.folder() / f"drawn-flowers-{drawn.VERSION}-{per_class}-{seed}" / "drawn_flowers"
    folder = cached if out is None else files.local_path(out)
    if out is None and folder.is_dir():
        return Flowers(folder, is_real=False)

    def draw(job: tuple[str, int]) -> None:
        species, number = job
        data = codec.encode(drawn.flower(species, seed, number), "jpeg", 88)
        (draft / species / f"{species}_{number:03d}.jpg").write_bytes(data)

    jobs = [(species, number) for species in drawn.SPECIES for number in range(per_class)]
    with new_folder(folder) as draft, stage(progress, "Drawing flowers", len(jobs), delay=0.5) as advance:
        for species in drawn.SPECIES:
            (draft / species).mkdir()
        with ordered_map(draw, jobs) as done:
            for _ in done:
                advance()
    return Flowers(folder, is_real=False)


def download_flowers(*, url: str = URL, sha256: str = SHA256, progress: Watcher = None) -> Flowers:
    """Fetch TensorFlow's 3,670 flower photos (229 MB, CC BY 2.0) into the data folder, unless they are there."""
    folder = data_folder() / FOLDER
    if has_real_flowers():
        return Flowers(folder, is_real=True)
    with new_folder(folder) as draft, tempfile.TemporaryFile(dir=draft.parent) as archive:
        digest = hashlib.sha256()
        try:
            with (
                urllib.request.urlopen(url, timeout=30) as response,
                stage(progress, "Downloading flowers", int(response.headers.get("Content-Length", SIZE))) as advance,
            ):
                while block := response.read(1 << 18):
                    digest.update(block)
                    advance(archive.write(block))
        except (OSError, HTTPException) as error:
            raise WorkbenchError(
                f"Could not download {url}: {error}. Fetch it elsewhere and unpack it into {folder.parent}, "
                "or go on with the drawn flowers."
            ) from error
        if digest.hexdigest() != sha256:
            raise WorkbenchError(f"The download from {url} has the wrong checksum, and was thrown away. Try again.")
        archive.seek(0)
        with tarfile.open(fileobj=archive) as tar:
            for member in tar:
                parts = Path(member.name).parts
                if (
                    member.isfile()
                    and parts[0] == FOLDER
                    and ".." not in parts
                    and (content := tar.extractfile(member))
                ):
                    files.write_bytes(draft.joinpath(*parts[1:]), content.read())
    return Flowers(folder, is_real=True)
