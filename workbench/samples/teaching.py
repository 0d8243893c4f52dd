"""The flowers in other forms, for lessons: as a CIFAR-style binary, and with planted faults."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from workbench import files, pictures
from workbench.conversion.planning import shuffled
from workbench.conversion.storage import Storage
from workbench.errors import check_size
from workbench.pictures import Pixels
from workbench.records import examples, framing
from workbench.samples.photos import flowers
from workbench.sources.listing import Listing


def flowers_bin(out: files.PathLike, *, size: int = 32) -> Path:
    """Write `flowers.bin` and its class names into the folder `out`, as CIFAR-10 is laid out."""
    listing, folder = flowers(progress=False)._list(), files.local_path(out)
    storage, records = Storage(check_size(size), encoding="raw"), []
    for position in shuffled(len(listing), 0).tolist():
        rows = np.frombuffer(storage.store(*listing.reader.read(position)).data, np.uint8).reshape(-1, 3)
        records.append(bytes([listing.classes[position]]) + rows.T.tobytes())
    files.write_bytes(folder / "batches.meta.txt", "".join(f"{name}\n" for name in listing.class_names).encode())
    return files.write_bytes(folder / "flowers.bin", b"".join(records))


def faulty_flowers(out: files.PathLike) -> Path:
    """Write records into the folder `out` as a careless script might, with a fault of every kind."""
    listing, folder = flowers(progress=False)._list(), files.local_path(out)
    names = listing.class_names
    # In class order, and with few of the last class.
    counts = {name: 4 if name == names[-1] else 24 for name in names}
    train = [_photo(listing, name, number) for name in names for number in range(counts[name])]
    validation = [_photo(listing, name, 30 + number) for number in range(4) for name in names]

    def plant(into: list[Any], pixels: Pixels | bytes, name: str, filename: str) -> None:
        into.insert(max(n for n, one in enumerate(into) if one[1] == name), (pixels, name, f"{name}/{filename}"))

    first, second, third = names[:3]
    plant(train, _photo(listing, first, 0)[0], first, "copy.jpg")
    plant(train, pictures.thumbnail(_photo(listing, second, 1)[0], 150), second, "smaller.jpg")
    plant(train, _photo(listing, first, 2)[0], third, "misfiled.jpg")
    plant(validation, _photo(listing, third, 3)[0], third, "seen_before.jpg")
    plant(train, _photo(listing, first, 40)[0] // 16, first, "night.jpg")
    plant(train, np.asarray(cv2.GaussianBlur(_photo(listing, second, 41)[0], (0, 0), 7)), second, "shaky.jpg")
    plant(train, pictures.thumbnail(_photo(listing, second, 43)[0], 24), second, "icon.jpg")
    plant(train, np.full((200, 200, 3), 255, np.uint8), third, "placeholder.jpg")
    plant(train, pictures.encode(_photo(listing, third, 42)[0], "jpeg")[:2000], third, "half.jpg")

    for split, photos in (("train", train), ("validation", validation)):
        frames = []
        for picture, name, filename in photos:
            data = picture if isinstance(picture, bytes) else pictures.encode(picture, "jpeg")
            frames.append(
                framing.frame(examples.serialize({"photo": data, "class_id": names.index(name), "file": filename}))
            )
        files.write_bytes(folder / f"{split}.tfrecord", b"".join(frames))
    files.write_bytes(folder / "labels.txt", "".join(f"{name}\n" for name in names).encode())
    return folder


def _photo(listing: Listing, class_name: str, number: int) -> tuple[Pixels, str, str]:
    members = np.flatnonzero(listing.classes == listing.class_names.index(class_name))
    position = int(members[number % len(members)])
    picture, upright = listing.reader.read(position)
    return pictures.thumbnail(picture, 256, upright=upright), class_name, listing.reader.name(position)
