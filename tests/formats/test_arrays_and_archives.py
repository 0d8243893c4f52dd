import gzip
import io
import json
import pickle
import shutil
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

import workbench as wb
from tests.helpers import class_tree, encoded, make_tree, photo
from workbench.formats import tree

IMAGES = np.stack([photo(n) for n in range(6)])
LABELS = np.array([2, 0, 1, 1, 0, 2])


def assert_holds_them(source, names="012", images=IMAGES):
    data = wb.open_dataset(source)
    expected = sorted((image.tobytes(), names[label]) for image, label in zip(images, LABELS, strict=True))
    for link in (data, wb.convert(data, "out", overwrite=True)):
        assert sorted((one.image.tobytes(), one.class_name) for one in link) == expected


def tar_of(path, members):
    with tarfile.open(path, "w:gz" if path.endswith("gz") else "w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


@pytest.mark.parametrize(
    "images",
    [IMAGES, IMAGES.transpose(0, 3, 1, 2), IMAGES / 255, IMAGES.astype(np.int64), list(map(Image.fromarray, IMAGES))],
    ids=["bytes", "channels first", "fractions", "integers", "PIL"],
)
@pytest.mark.parametrize("labels", [LABELS, LABELS[:, None], np.eye(3)[LABELS]], ids=["flat", "column", "one-hot"])
def test_arrays(images, labels):
    assert_holds_them(wb.Arrays(images, labels, ["a", "b", "c"]), "abc")


@pytest.mark.parametrize(
    ("labels", "cause"), [(LABELS[:5], "one for each"), (LABELS / 4, "fractions"), (np.ones((6, 2)), "one-hot")]
)
def test_labels_that_are_no_classes_are_refused(labels, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.open_dataset((IMAGES, labels))


def test_npz_keeps_its_splits():
    np.savez("all.npz", x_train=IMAGES[:4], y_train=LABELS[:4], x_test=IMAGES[4:], y_test=LABELS[4:])
    assert_holds_them("all.npz")
    assert len(wb.open_dataset("all.npz").splits["test"]) == 2


def test_idx():
    gray = IMAGES[..., :1]
    images = gzip.compress(struct.pack(">4i", 2051, *gray.shape[:3]) + gray.tobytes())
    labels = struct.pack(">2i", 2049, 6) + bytes(LABELS.tolist())
    make_tree("digits", {"train-images-idx3-ubyte.gz": images, "train-labels-idx1-ubyte": labels})
    assert_holds_them("digits", images=gray)
    assert_holds_them("digits/train-images-idx3-ubyte.gz", images=gray)


def test_hugging_faces_parquet_has_its_names_inside():
    features = {"img": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["z", "y", "x"]}}
    columns = {"img": [{"bytes": encoded(image, "PNG"), "path": None} for image in IMAGES], "label": LABELS}
    Path("hub/data").mkdir(parents=True)
    whole = pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    parquet.write_table(whole[:4], "hub/data/train-00000-of-00001.parquet", row_group_size=3)
    parquet.write_table(whole[4:], "hub/data/test-00000-of-00001.parquet")
    assert_holds_them("hub", "zyx")
    data = wb.open_dataset("hub")
    assert data.class_names == ["z", "y", "x"] and len(data.splits["test"]) == 2


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_is_its_folder(kind):
    make_tree("set", {f"{label}/{n}.png": encoded(IMAGES[n], "PNG") for n, label in enumerate(LABELS)})
    make_tree("set", {"__MACOSX/0/._1.png": b"\0\5\x16\7"})
    assert_holds_them(shutil.make_archive("packed", kind, ".", "set"))


def test_webdataset():
    Path("shards").mkdir()
    for shard, numbers in enumerate((range(4), range(4, 6))):
        files = {f"{n}.png": encoded(IMAGES[n], "PNG") for n in numbers} | {
            f"{n}.cls": b"%d" % LABELS[n] for n in numbers
        }
        tar_of(f"shards/part-{shard:04}.tar", files)
    assert_holds_them("shards")


class Trap:
    def __reduce__(self):
        return Path("sprung").touch, ()


def test_pickles_are_never_loaded():
    make_tree("cifar", {"data_batch_1": pickle.dumps({b"data": Trap()}, 2), "batches.meta": pickle.dumps({}, 2)})
    for path in ("cifar", "cifar/data_batch_1", shutil.make_archive("cifar-10-python", "gztar", ".", "cifar")):
        with pytest.raises(wb.WorkbenchError, match="binary"):
            wb.convert(path, "out")
    np.savez("objects.npz", images=np.array([Trap()]), labels=[0])
    with pytest.raises(wb.WorkbenchError, match="objects"):
        wb.open_dataset("objects.npz")
    assert not Path("sprung").exists()


def test_a_member_that_leaves_its_archive_is_refused():
    packed = tar_of("set.tar", {one: encoded(photo(n)) for n, one in enumerate(["a/1.jpg", "b/1.jpg", "../up/1.jpg"])})
    with pytest.raises(wb.WorkbenchError, match="1.jpg"):
        wb.convert(packed, "out")


def test_a_member_past_the_limit_is_not_unpacked(monkeypatch):
    monkeypatch.setattr(tree, "MAX_FILE", 10_000)
    with zipfile.ZipFile(shutil.make_archive("set", "zip", class_tree("set", a=2, b=2)), "a") as archive:
        archive.writestr("a/huge.jpg", bytes(20_000), zipfile.ZIP_DEFLATED)
    with pytest.raises(wb.WorkbenchError, match="(?s)huge.jpg.*limit"):
        wb.convert("set.zip", "out")


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_download_that_was_cut_short_is_refused(kind):
    packed = Path(shutil.make_archive("set", kind, class_tree("set", a=20, b=20)))
    packed.write_bytes(packed.read_bytes()[: packed.stat().st_size // 2])
    with pytest.raises(wb.WorkbenchError, match=packed.name):
        wb.convert(packed, "out")
