"""The flowers in other forms, for lessons: as a CIFAR-style binary, with boxes, and with planted faults."""

from itertools import count
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from workbench._util import files
from workbench.conversion.plan import shuffled
from workbench.data.catalog import Catalog
from workbench.errors import check_size
from workbench.image import codec
from workbench.image.pixels import Pixels
from workbench.image.preparation import Preparation
from workbench.image.stored import StoredImage
from workbench.samples import drawn
from workbench.samples.photos import flowers
from workbench.tfrecord import framing, proto


def flowers_bin(out: files.PathLike, *, size: int = 32) -> Path:
    """Write `flowers.bin` and its class names into the folder `out`, as CIFAR-10 is laid out.

    Args:
        out: The folder, which is made if need be.
        size: The side of each image in pixels, usually 32.

    Returns:
        The path of the .bin file.

    Example:
        >>> len(wb.CifarBin(samples.flowers_bin("binary")).class_names)
        5
    """
    catalog = flowers(progress=False)._catalog
    folder = files.local_path(out)
    preparation = Preparation(check_size(size), encoding="raw")
    records = []
    for position in shuffled(len(catalog), 0).tolist():
        rows = np.frombuffer(preparation.encode(catalog.image(position)).data, np.uint8).reshape(-1, 3)
        records.append(bytes([catalog.class_indices[position]]) + rows.T.tobytes())
    files.write_bytes(folder / "batches.meta.txt", "".join(f"{name}\n" for name in catalog.classes.names).encode())
    return files.write_bytes(folder / "flowers.bin", b"".join(records))


def boxed_flowers(out: files.PathLike) -> Path:
    """Draw twelve images of two flowers each into the folder `out`, with their boxes in `boxes.csv`.

    Args:
        out: The folder, which is made if need be.

    Returns:
        The folder.

    Example:
        >>> len(wb.open_dataset(samples.boxed_flowers("boxed"))[0].boxes)
        2
    """
    folder = files.local_path(out)
    rows = ["image,xmin,ymin,xmax,ymax,class"]
    for number in range(12):
        name = f"pair_{number:02d}.jpg"
        pixels, boxes = drawn.pair(0, number)
        files.write_bytes(folder / name, codec.encode(pixels, "jpeg"))
        rows += [",".join([name, *(f"{edge:.0f}" for edge in box), species]) for species, box in boxes]
    files.write_bytes(folder / "boxes.csv", "".join(f"{row}\n" for row in rows).encode())
    return folder


class Photo(NamedTuple):
    image: Pixels | bytes
    class_name: str
    origin: str  # its file's name, or for a planted photo the name of its fault


def faulty_flowers(out: files.PathLike) -> Path:
    """Write records into the folder `out` as a careless script might, with a fault of every kind.

    Args:
        out: The folder, which is made if need be.

    Returns:
        The folder.

    Example:
        >>> findings = wb.audit(samples.faulty_flowers("faulty"), progress=False)
        >>> "split-leak" in {finding.kind for finding in findings}
        True
    """
    catalog = flowers(progress=False)._catalog
    folder = files.local_path(out)
    names = catalog.classes.names
    numbers = count(1001)
    for split, photos in faulty_splits(catalog).items():
        frames = []
        for image, name, _ in photos:
            data = image if isinstance(image, bytes) else codec.encode(image, "jpeg")
            filename = f"{name}/IMG_{next(numbers)}.jpg"  # which does not reveal the fault
            record = proto.serialize({"photo": data, "class_id": names.index(name), "file": filename})
            frames.append(framing.frame(record))
        files.write_bytes(folder / f"{split}.tfrecord", b"".join(frames))
    files.write_bytes(folder / "labels.txt", "".join(f"{name}\n" for name in names).encode())
    return folder


def faulty_splits(catalog: Catalog) -> dict[str, list[Photo]]:
    """Pick the photos of each split, in class order and with few of the last class, and plant the faults."""
    names = catalog.classes.names
    random = np.random.RandomState(0)
    counts = {name: 4 if name == names[-1] else 24 for name in names}
    train = [_photo(catalog, name, number) for name in names for number in range(counts[name])]
    validation = [_photo(catalog, name, 30 + number) for number in range(4) for name in names]

    def pixels(name: str, number: int) -> Pixels:
        return np.asarray(_photo(catalog, name, number).image)

    def plant(into: list[Photo], image: Pixels | bytes, name: str, fault: str) -> None:
        """Insert a fault somewhere after the first four of its class, so that a copy follows its original."""
        positions = [position for position, photo in enumerate(into) if photo.class_name == name]
        into.insert(random.choice(positions[3:]) + 1, Photo(image, name, fault))

    first, second, third = names[:3]
    plant(train, pixels(first, 0), first, "copy")
    plant(train, StoredImage(pixels(second, 1)).thumbnail(150), second, "smaller")
    plant(train, pixels(first, 2), third, "misfiled")
    plant(validation, pixels(third, 3), third, "seen before")
    plant(train, pixels(first, 40) // 16, first, "night")
    plant(train, np.asarray(cv2.GaussianBlur(pixels(second, 41), (0, 0), 7)), second, "shaky")
    plant(train, StoredImage(pixels(second, 43)).thumbnail(24), second, "icon")
    plant(train, np.full((200, 200, 3), 255, np.uint8), third, "placeholder")
    plant(train, codec.encode(pixels(third, 42), "jpeg")[:2000], third, "half")
    return {"train": train, "validation": validation}


def _photo(catalog: Catalog, class_name: str, number: int) -> Photo:
    members = np.flatnonzero(catalog.class_indices == catalog.classes.names.index(class_name))
    position = int(members[number % len(members)])
    return Photo(catalog.image(position).thumbnail(256), class_name, catalog.name(position))
