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
    """Write `flowers.bin` and its class names into the folder `out`, as CIFAR-10 is laid out."""
    source, folder = flowers(progress=False)._catalog, files.local_path(out)
    preparation, records = Preparation(check_size(size), encoding="raw"), []
    for position in shuffled(len(source), 0).tolist():
        rows = np.frombuffer(preparation.encode(source.image(position)).data, np.uint8).reshape(-1, 3)
        records.append(bytes([source.class_indices[position]]) + rows.T.tobytes())
    files.write_bytes(folder / "batches.meta.txt", "".join(f"{name}\n" for name in source.classes.names).encode())
    return files.write_bytes(folder / "flowers.bin", b"".join(records))


def boxed_flowers(out: files.PathLike) -> Path:
    """Draw twelve images of two flowers each into the folder `out`, with their boxes in `boxes.csv`."""
    folder, rows = files.local_path(out), ["image,xmin,ymin,xmax,ymax,class"]
    for number in range(12):
        name, (pixels, boxes) = f"pair_{number:02d}.jpg", drawn.pair(0, number)
        files.write_bytes(folder / name, codec.encode(pixels, "jpeg"))
        rows += [",".join([name, *(f"{edge:.0f}" for edge in box), species]) for species, box in boxes]
    files.write_bytes(folder / "boxes.csv", "".join(f"{row}\n" for row in rows).encode())
    return folder


class Photo(NamedTuple):
    image: Pixels | bytes
    class_name: str
    origin: str  # its file, or the fault that it is


def faulty_flowers(out: files.PathLike) -> Path:
    """Write records into the folder `out` as a careless script might, with a fault of every kind."""
    source, folder = flowers(progress=False)._catalog, files.local_path(out)
    names, numbers = source.classes.names, count(1001)
    for split, photos in faulty_splits(source).items():
        frames = []
        for image, name, _ in photos:
            data = image if isinstance(image, bytes) else codec.encode(image, "jpeg")
            filename = f"{name}/IMG_{next(numbers)}.jpg"  # which gives no fault away
            record = proto.serialize({"photo": data, "class_id": names.index(name), "file": filename})
            frames.append(framing.frame(record))
        files.write_bytes(folder / f"{split}.tfrecord", b"".join(frames))
    files.write_bytes(folder / "labels.txt", "".join(f"{name}\n" for name in names).encode())
    return folder


def faulty_splits(source: Catalog) -> dict[str, list[Photo]]:
    """In class order, and with few of the last class."""
    names, random = source.classes.names, np.random.RandomState(0)
    counts = {name: 4 if name == names[-1] else 24 for name in names}
    train = [_photo(source, name, number) for name in names for number in range(counts[name])]
    validation = [_photo(source, name, 30 + number) for number in range(4) for name in names]

    def pixels(name: str, number: int) -> Pixels:
        return np.asarray(_photo(source, name, number).image)

    def plant(into: list[Photo], image: Pixels | bytes, name: str, fault: str) -> None:
        """Somewhere after the first four of its class, so that a copy follows its original."""
        places = [place for place, one in enumerate(into) if one.class_name == name]
        into.insert(random.choice(places[3:]) + 1, Photo(image, name, fault))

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


def _photo(source: Catalog, class_name: str, number: int) -> Photo:
    members = np.flatnonzero(source.class_indices == source.classes.names.index(class_name))
    position = int(members[number % len(members)])
    return Photo(source.image(position).thumbnail(256), class_name, source.name(position))
