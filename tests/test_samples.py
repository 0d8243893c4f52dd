import hashlib
import http.server
import io
import tarfile
import threading
from functools import partial
from pathlib import Path

import pytest

import workbench as wb
from tests.helpers import class_tree, contents
from workbench import samples

SPECIES = ["daisy", "dandelion", "roses", "sunflowers", "tulips"]


def test_one_seed_draws_one_set():
    for out, seed in (("a", 0), ("b", 0), ("c", 1)):
        assert samples.drawn_flowers(out, per_class=3, seed=seed).class_names == SPECIES
    assert contents("a") == contents("b")
    assert len({*contents("a").values(), *contents("c").values()}) == 30
    assert len(wb.survey("a").sizes) > 3


@pytest.mark.slow
def test_flowers_says_which_it_uses_and_never_writes_to_the_data_folder(monkeypatch, capsys):
    monkeypatch.setenv("WORKBENCH_DATA", "data")
    drawn = samples.flowers()
    assert (drawn.path.name, len(drawn), Path("data").exists()) == ("drawn_flowers", 400, False)
    assert "drawn flowers" in capsys.readouterr().err
    before = contents(class_tree("data/flower_photos", **dict.fromkeys(SPECIES, 2)))
    real = samples.flowers()
    assert (real.path.name, len(wb.convert(real, "out")), contents("data/flower_photos")) == (
        "flower_photos",
        10,
        before,
    )
    assert "real flower photos" in capsys.readouterr().err


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_DATA", "data")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with tarfile.open("flowers.tgz", "w:gz") as tar:
        tar.add(class_tree("source", **dict.fromkeys(SPECIES, 1)), "flower_photos")
        tar.addfile(tarfile.TarInfo("flower_photos/../../escaped"), io.BytesIO())
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def test_the_download_is_checked_and_unpacked(server):
    archive, seen = Path("flowers.tgz").read_bytes(), []
    for name, message in (("flowers.tgz", "wrong checksum"), ("gone.tgz", "404")):
        with pytest.raises(wb.WorkbenchError, match=message):
            samples.download_flowers(url=f"{server}/{name}")
        assert list(Path("data").iterdir()) == []
    samples.download_flowers(
        url=f"{server}/flowers.tgz", sha256=hashlib.sha256(archive).hexdigest(), progress=seen.append
    )
    assert seen[-1].done == seen[-1].total == len(archive)
    assert contents("data") == {"flower_photos" / name: data for name, data in contents("source").items()}
    assert samples.flowers().path.name == "flower_photos"
