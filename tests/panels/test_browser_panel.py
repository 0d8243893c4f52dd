import shutil
import time
from pathlib import Path

import fsspec
import numpy as np
import pytest

import workbench as wb
from tests.augment.scenes import scenes
from tests.explore.test_embedding import separate_classes
from tests.helpers import encoded, make_tree, photo, write_records
from tests.panels.driving import control, grid_of, images_in, repeat, select, text_of, tiles_in, use
from workbench import samples


def test_it_filters_sorts_and_jumps(records):
    panel = use(wb.BrowserPanel(records.path), ("Split", "train"), ("Class", "roses"), ("File name has", "_00"))
    use(panel, ("Sort by", "filename"), ("Descending", True))
    names = sorted((e.filename for e in records[:50] if e.filename.startswith("roses/roses_00")), reverse=True)
    assert [tile.caption.split("\n")[1] for tile in tiles_in(panel)] == names
    assert [example.filename for example in repeat(panel)["shown"]] == names
    use(panel, ("Go to record", "59"))
    assert panel.shown[grid_of(panel).cursor].index == 59 and "image/class/label" in text_of(panel)


def test_only_the_tiles_in_view_are_read(records, monkeypatch):
    panel, read = use(wb.BrowserPanel(records)), []
    grid, source = grid_of(panel), type(records._catalog)
    monkeypatch.setattr(source, "features", lambda self, at, own=source.features: read.append(at) or own(self, at))
    for listing in (grid.listing - 1, grid.listing):
        grid.receive({"type": "view", "listing": listing, "range": [40, 44], "missing": [42, 43]})
        use(panel)
    assert sorted(read) == [42, 43] == [tile["position"] for tile in grid.delivery]


def test_a_quick_change_of_filter_never_shows_the_earlier_tiles(records):
    panel, seen = use(wb.BrowserPanel(records)), []
    wanted = control(panel, "Class")
    grid_of(panel).observe(lambda change: seen.extend((panel._state.class_name, t) for t in change.new), "delivery")
    for name in records.class_names * 4:
        wanted.value = name
        time.sleep(0.002)
    use(panel)
    assert seen and all(name in tile["caption"] for name, tile in seen)


@pytest.mark.slow
def test_decisions_survive_a_restart_and_make_a_new_dataset():
    samples.faulty_flowers("faulty")
    panel = use(wb.BrowserPanel("faulty"), "Audit", ("Show", "label-conflict"))
    first, second = panel.shown
    use(panel, ("class", "tulips"), select(0, key="r"), select(1), "Drop", select(0, 1, key="k"), "Undo")
    again = use(wb.BrowserPanel("faulty"), ("Show", "decided"))
    assert [tile.mark for tile in tiles_in(again)] == ["relabelled as tulips", "dropped"]
    use(again, "Apply decisions")
    clean = {example.filename: example.class_name for example in wb.open_records("faulty-clean")}
    assert clean[first.filename] == "tulips" and second.filename not in clean

    with pytest.raises(wb.WorkbenchError):
        use(again, "Apply decisions")
    assert "Written" not in text_of(again) and "“Replace an older dataset”" in again._apply_error.value
    use(again, select(1, key="u"), ("Replace an older dataset", True), "Apply decisions")
    assert len(wb.open_records("faulty-clean")) == len(clean) + 1
    assert not control(again, "Replace an older dataset").value


@pytest.mark.parametrize("key", ["k", "u"])
def test_decisions_follow_their_images_when_files_go(flowers, key):
    shutil.copytree(flowers, "photos")
    panel = use(wb.BrowserPanel("photos"), select(0, 8, 9, key="d"))
    first, spared, dropped = (panel.shown[at].filename for at in (0, 8, 9))
    Path("photos", first).unlink()
    again = use(wb.BrowserPanel("photos"), select(7, key=key), "Apply decisions")
    names = {example.filename for example in wb.open_records("photos-clean")}
    assert spared in names and dropped not in names and len(names) == 58
    assert "1 decision on examples that are not in this dataset" in text_of(again)


@pytest.mark.parametrize(("button", "left"), [("Undo", 1), ("Apply decisions", 2)])
def test_decisions_made_elsewhere_are_shown_before_they_are_acted_on(records, button, left):
    panel = use(wb.BrowserPanel(records), select(0, key="d"))
    panel.decisions.drop(records[1])
    with pytest.raises(wb.WorkbenchError, match="changed outside"):
        use(panel, button)
    panel._ui.error = None
    assert tiles_in(use(panel))[1].mark == "dropped"
    assert len(use(panel, button).decisions) == left


def test_decisions_on_a_folder_in_a_bucket_are_found_again(flowers, tmp_path):
    fsspec.filesystem("memory").put(str(flowers), address := f"memory://{tmp_path.name}", recursive=True)
    use(wb.BrowserPanel(address), select(1, key="d"))
    assert tiles_in(use(wb.BrowserPanel(address)))[1].mark == "dropped"


def test_a_new_class_is_made_only_on_purpose(records):
    panel = use(wb.BrowserPanel(records), select(0))
    with pytest.raises(wb.WorkbenchError, match="No class is suggested"):
        use(panel, "Relabel as")
    control(panel, "class").label = "a new one…"
    with pytest.raises(wb.WorkbenchError, match="'roses' already"):
        use(panel, ("named", "Roses "), "Relabel as")
    use(panel, ("named", "weeds"), "Relabel as", select(1, key="r"))
    assert [decision.class_name for decision in panel.decisions] == ["weeds", "weeds"]


def test_boxes_follow_a_new_label_or_it_is_refused_at_once():
    rows = [("0.png", "bee"), ("0.png", "bee"), ("1.png", "bee"), ("1.png", "ant")]
    table = "file,class,xmin,ymin,xmax,ymax\n" + "".join(f"{name},{kind},1,1,9,9\n" for name, kind in rows)
    make_tree("in", {"0.png": encoded(photo(0)), "1.png": encoded(photo(1)), "boxes.csv": table.encode()})
    panel = use(wb.BrowserPanel("in"), ("class", "ant"))
    with pytest.raises(wb.WorkbenchError, match="several classes"):
        use(panel, select(0, 1, key="r"))
    assert not panel.decisions
    use(panel, select(0, key="r"), "Apply decisions")
    assert [box.name for box in wb.open_records("in-clean").filter(filename="0.png")[0].boxes] == ["ant", "ant"]


def test_boxes_and_masks_have_switches():
    panel = use(wb.BrowserPanel(scenes()))
    changes = ("Boxes", False), ("Masks", False), ("Boxes", True), ("Masks", True)
    assert len({images_in(use(panel, change))[0].tobytes() for change in changes}) == 4


@pytest.mark.slow
def test_the_map_its_lasso_and_its_lists():
    space, wrong = separate_classes()
    panel = use(wb.BrowserPanel(space.data, embeddings=space), ("Show", "suspect labels"))
    assert (
        sorted(panel.shown.indices) == sorted(wrong) and f"{panel.shown.suggestions[0]}?" in tiles_in(panel)[0].caption
    )
    assert not len(use(panel, select(*range(len(wrong)), key="r"), "Undo").decisions)
    use(panel, select(*range(len(wrong)), key="r"), select(0), "Find similar")
    assert {one.record: one.class_name for one in panel.decisions} == wrong and len(panel.shown) == 48

    panel._scatter.receive({"type": "lasso", "outline": [[-1, -1], [0.5, -1], [0.5, 2], [-1, 2]]})
    use(panel, ("Colour by", "suspect labels"))
    assert panel.shown.indices.tolist() == np.flatnonzero(space.map().points[:, 0] < 0.5).tolist()
    assert panel._scatter.legend[0][2] == len(space) - len(wrong)


def test_a_guess_is_overruled_in_the_browser():
    panel = use(wb.BrowserPanel(write_records("raw", [{"image": photo(0, 32, 32).tobytes()}])))
    assert "is a guess" in text_of(panel)
    use(panel, ("Height × width × channels", "16 x 64 x 3"), ("Colours in", False))
    assert images_in(panel)[0].shape == (16, 64, 3) and "is a guess" not in text_of(panel)
    assert "mass: " in text_of(use(wb.BrowserPanel(write_records("table", [{"mass": 1.5}]))))
