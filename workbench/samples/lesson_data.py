"""The flowers in other forms, for lessons: as a CIFAR-style binary, and with planted faults."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from workbench._util import files
from workbench.conversion.plan import shuffled
from workbench.data.dataset import source_of
from workbench.data.source import Source
from workbench.errors import check_size
from workbench.image import codec
from workbench.image.pixels import Pixels
from workbench.image.preparation import Preparation
from workbench.image.stored import StoredImage
from workbench.samples.photos import flowers
from workbench.tfrecord import framing, proto


def flowers_bin(out: files.PathLike, *, size: int = 32) -> Path:
    """Write `flowers.bin` and its class names into the folder `out`, as CIFAR-10 is laid out."""
    source, folder = source_of(flowers(progress=False)), files.local_path(out)
    preparation, records = Preparation(check_size(size), encoding="raw"), []
    for position in shuffled(len(source), 0).tolist():
        rows = np.frombuffer(preparation.encode(source.image(position)).data, np.uint8).reshape(-1, 3)
        records.append(bytes([source.class_indices[position]]) + rows.T.tobytes())
    files.write_bytes(folder / "batches.meta.txt", "".join(f"{name}\n" for name in source.classes.names).encode())
    return files.write_bytes(folder / "flowers.bin", b"".join(records))


def faulty_flowers(out: files.PathLike) -> Path:
    """Write records into the folder `out` as a careless script might, with a fault of every kind."""
    source, folder = source_of(flowers(progress=False)), files.local_path(out)
    names = source.classes.names
    # In class order, and with few of the last class.
    counts = {name: 4 if name == names[-1] else 24 for name in names}
    train = [_photo(source, name, number) for name in names for number in range(counts[name])]
    validation = [_photo(source, name, 30 + number) for number in range(4) for name in names]

    def plant(into: list[Any], pixels: Pixels | bytes, name: str, filename: str) -> None:
        into.insert(max(n for n, one in enumerate(into) if one[1] == name), (pixels, name, f"{name}/{filename}"))

    first, second, third = names[:3]
    plant(train, _photo(source, first, 0)[0], first, "copy.jpg")
    plant(train, StoredImage(_photo(source, second, 1)[0]).thumbnail(150), second, "smaller.jpg")
    plant(train, _photo(source, first, 2)[0], third, "misfiled.jpg")
    plant(validation, _photo(source, third, 3)[0], third, "seen_before.jpg")
    plant(train, _photo(source, first, 40)[0] // 16, first, "night.jpg")
    plant(train, np.asarray(cv2.GaussianBlur(_photo(source, second, 41)[0], (0, 0), 7)), second, "shaky.jpg")
    plant(train, StoredImage(_photo(source, second, 43)[0]).thumbnail(24), second, "icon.jpg")
    plant(train, np.full((200, 200, 3), 255, np.uint8), third, "placeholder.jpg")
    plant(train, codec.encode(_photo(source, third, 42)[0], "jpeg")[:2000], third, "half.jpg")

    for split, photos in (("train", train), ("validation", validation)):
        frames = []
        for image, name, filename in photos:
            data = image if isinstance(image, bytes) else codec.encode(image, "jpeg")
            frames.append(
                framing.frame(proto.serialize({"photo": data, "class_id": names.index(name), "file": filename}))
            )
        files.write_bytes(folder / f"{split}.tfrecord", b"".join(frames))
    files.write_bytes(folder / "labels.txt", "".join(f"{name}\n" for name in names).encode())
    return folder


def _photo(source: Source, class_name: str, number: int) -> tuple[Pixels, str, str]:
    members = np.flatnonzero(source.class_indices == source.classes.names.index(class_name))
    position = int(members[number % len(members)])
    return source.image(position).thumbnail(256), class_name, source.name(position)
