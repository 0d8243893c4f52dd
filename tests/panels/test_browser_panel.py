import shutil
import threading
from pathlib import Path

import fsspec
import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.augment.scenes import scenes
from tests.explore.test_embedding import separate_classes
from tests.helpers import class_tree, contents, encoded, make_tree, photo, write_records
from tests.panels.driving import (
    controls,
    everything_in,
    grid_of,
    images_in,
    new_class,
    page,
    refused,
    repeat,
    row,
    rows_in,
    select,
    text_of,
    tiles_in,
    use,
)
from workbench import samples
from workbench.panels.browse.model import BrowseModel
from workbench.panels.browse.remedies import KINDS
from workbench.panels.browse.scatter import Scatter

WRITE = "Write the dataset"


def test_it_filters_sorts_and_jumps(records):
    panel = use(wb.BrowserPanel(records.path), row("train"), row("roses"), ("Search file names", "_00"))
    use(panel, ("Sort", "filename ↓"))
    names = sorted((e.filename for e in records[:50] if e.filename.startswith("roses/roses_00")), reverse=True)
    assert [tile.tip.split("\n")[1] for tile in tiles_in(panel)] == names
    assert [example.filename for example in repeat(panel)["shown"]] == names
    use(panel, ("Go to record", "59"))
    assert panel.shown[grid_of(panel).jump[0]].index == 59
    assert "image/class/label" in grid_of(use(panel, select(59, large=True))).large["html"]


def test_only_the_tiles_in_view_are_read(records, monkeypatch):
    panel, read = use(wb.BrowserPanel(records)), []
    grid, source = grid_of(panel), type(records._catalog)
    monkeypatch.setattr(source, "features", lambda self, at, own=source.features: read.append(at) or own(self, at))
    for listing in (grid.listing - 1, grid.listing):
        grid.receive({"type": "view", "listing": listing, "range": [40, 44], "missing": [42, 43]})
        use(panel)
    assert sorted(read) == [42, 43] == [tile["position"] for tile in grid.delivery]


def test_quick_changes_of_the_filter_end_on_the_last_one(records):
    panel = use(wb.BrowserPanel(records))
    for name in records.class_names * 4:
        row(name)(panel)
    grid = grid_of(use(panel))
    assert {(tile["title"], tile["listing"]) for tile in grid.delivery} == {("tulips", grid.listing)}


def test_loose_photos_are_labelled_by_keys_and_written():
    make_tree("loose", {f"IMG_{number:02}.jpg": encoded(photo(number)) for number in range(14)})
    panel = use(wb.BrowserPanel(Path("loose").absolute()), new_class("cat"), new_class("dog"), row("Unlabelled"))
    use(panel, *(select(position, key="12"[position % 2]) for position in range(10)), select(10, key="d"))
    assert "3 left to label" in text_of(panel)
    assert rows_in(panel)["cat"] == "5"

    again = use(wb.BrowserPanel(Path("loose").absolute()), row("Unlabelled"), select(0, key="2"), "Apply…")
    assert "leaves out 2 images with no label" in text_of(again)
    use(again, WRITE)
    expected = {f"IMG_{number:02}.jpg": ("cat", "dog")[number % 2] for number in (*range(10), 11)}
    for written in (wb.open_records("loose-clean"), repeat(again)["records"]):
        assert {example.filename: example.class_name for example in written} == expected
        assert set(written.splits) == {"train", "validation"}


def test_a_class_lists_and_counts_its_images_as_they_have_been_decided():
    panel = use(wb.BrowserPanel(class_tree("in", a=3, b=3)), select(0, key="2"), select(5, key="d"), row("b"))
    assert panel.shown.indices.tolist() == [0, 3, 4]
    assert [rows_in(panel)[name] for name in ("a", "b", "Undecided")] == ["2", "3", "4"]
    assert tiles_in(panel)[0][1:3] == ("b", "was a")


def test_decisions_survive_a_restart_and_make_a_new_dataset():
    panel = use(wb.BrowserPanel(class_tree("in", a=6, b=6)))
    first, second = panel.shown[:2]
    use(panel, select(0), ("Relabel", "b"), select(1), "Drop", select(0, 1, key="k"), "Undo")
    again = use(wb.BrowserPanel("in"), row("Decided"))
    assert [tile.note for tile in tiles_in(again)] == ["was a", "dropped"]
    use(again, WRITE)
    clean = {example.filename: example.class_name for example in wb.open_records("in-clean")}
    assert clean[first.filename] == "b"
    assert second.filename not in clean

    before = contents("in-clean")
    assert "already holds a dataset" in refused(again, select(1, key="u"), WRITE)
    assert contents("in-clean") == before
    use(again, "Replace it")
    assert len(wb.open_records("in-clean")) == 12


def test_apply_tells_of_corrupt_files():
    make_tree(class_tree("in", a=5, b=5), {"b/bad.jpg": b"no"})
    panel = wb.BrowserPanel("in")
    assert "b/bad.jpg" in refused(panel, select(0, key="d"), WRITE)
    assert "leaves out 1 corrupt file" in text_of(use(panel, "Skip the corrupt files"))


@pytest.mark.slow
def test_the_buttons_fix_the_findings():
    samples.faulty_flowers("faulty")
    panel = use(wb.BrowserPanel("faulty"), "Find problems")
    kinds = {finding.kind for finding in wb.audit("faulty", progress=False)} - {"undecodable", "class-order"}
    assert len(kinds) > 2
    for kind in sorted(kinds, key=list(KINDS).index):
        use(panel, row(KINDS[kind].title))
        if KINDS[kind].button in controls(panel):
            use(panel, KINDS[kind].button)
    assert "1 corrupt file" in refused(panel, row("Not shuffled"), "Write a shuffled dataset")
    use(panel, "Skip the corrupt files")
    assert not wb.audit("faulty-clean", progress=False)


def test_a_leak_is_fixed_by_dropping_the_training_copy():
    files = {
        f"{split}/{name}/{n}.png": encoded(photo(10 * len(split) + 3 * len(name) + n))
        for split in ("train", "test")
        for name in ("a", "bb")
        for n in range(3)
    }
    make_tree("in", files | {"train/a/copy.png": files["test/a/0.png"]})
    panel = use(wb.BrowserPanel("in"), "Find problems", row("Leaked copies"), "Drop the training copies")
    assert [decision.filename for decision in panel.decisions] == ["train/a/copy.png"]


def test_large_classes_are_thinned_until_the_audit_is_content():
    panel = use(wb.BrowserPanel(class_tree("in", a=20, b=4)), "Find problems", "Thin out the large classes", WRITE)
    assert "imbalance" not in {finding.kind for finding in wb.audit("in-clean", progress=False)}
    assert rows_in(panel)["a"] == "11"


@pytest.mark.parametrize("key", ["k", "u"])
def test_decisions_follow_their_images_when_files_go(flowers, key):
    shutil.copytree(flowers, "photos")
    panel = use(wb.BrowserPanel("photos"), select(0, 8, 9, key="d"))
    first, spared, dropped = (panel.shown[at].filename for at in (0, 8, 9))
    Path("photos", first).unlink()
    again = use(wb.BrowserPanel("photos"), select(7, key=key), "Apply…")
    assert "1 decision on examples that are not in this dataset" in text_of(again)
    use(again, WRITE)
    names = {example.filename for example in wb.open_records("photos-clean")}
    assert (spared in names, dropped in names, len(names)) == (True, False, 58)


@pytest.mark.parametrize(("button", "left"), [("Undo", 1), (WRITE, 2)])
def test_decisions_made_elsewhere_are_shown_before_they_are_acted_on(records, button, left):
    panel = use(wb.BrowserPanel(records), select(0, key="d"))
    panel.decisions.drop(records[1])
    assert "changed outside" in refused(panel, button)
    assert tiles_in(panel)[1].note == "dropped"
    assert len(use(panel, button).decisions) == left


def test_decisions_on_a_folder_in_a_bucket_are_found_again(flowers, tmp_path):
    fsspec.filesystem("memory").put(str(flowers), address := f"memory://{tmp_path.name}", recursive=True)
    use(wb.BrowserPanel(address), select(1, key="d"))
    assert tiles_in(use(wb.BrowserPanel(address)))[1].note == "dropped"


def test_a_new_class_is_made_only_on_purpose(records):
    panel = wb.BrowserPanel(records)
    assert "No class is suggested" in refused(panel, select(0, key="r"))
    assert "'roses' already" in refused(panel, new_class("Roses "))
    use(panel, new_class("weeds"), select(0), ("Relabel", "weeds"), select(1, key="r"))
    assert [decision.class_name for decision in panel.decisions] == ["weeds", "weeds"]


def test_boxes_follow_a_new_label_or_it_is_refused_at_once():
    rows = [("0.png", "bee"), ("0.png", "bee"), ("1.png", "bee"), ("1.png", "ant")]
    table = "file,class,xmin,ymin,xmax,ymax\n" + "".join(f"{name},{kind},1,1,9,9\n" for name, kind in rows)
    make_tree("in", {"0.png": encoded(photo(0)), "1.png": encoded(photo(1)), "boxes.csv": table.encode()})
    panel = wb.BrowserPanel("in")
    assert "several classes" in refused(panel, select(0, 1, key="1"))
    assert not panel.decisions
    use(panel, select(0, key="1"), WRITE)
    assert [box.name for box in wb.open_records("in-clean").filter(filename="0.png")[0].boxes] == ["ant", "ant"]


def test_a_box_has_the_color_of_its_class_whatever_its_order():
    rows = [("a.png", "ant", 2), ("a.png", "bee", 12), ("b.png", "bee", 12), ("c.png", "ant", 2)]
    table = "file,class,xmin,ymin,xmax,ymax\n" + "".join(f"{name},{kind},{x},2,{x + 6},9\n" for name, kind, x in rows)
    black = encoded(np.zeros((20, 20, 3), np.uint8))
    make_tree("in", {"boxes.csv": table.encode(), "a.png": black, "b.png": black, "c.png": black})
    both, *singles = tiles_in(use(wb.BrowserPanel("in")))

    def colors_in(tile):
        return {f"#{bytes(pixel).hex()}" for pixel in tile.pixels.reshape(-1, 3) if pixel.any()}

    assert list(map(colors_in, singles)) == [{tile.color} for tile in singles]
    assert colors_in(both) == {tile.color for tile in singles}


def test_boxes_and_masks_have_switches():
    panel = use(wb.BrowserPanel(scenes()))
    changes = ("Boxes", False), ("Masks", False), ("Boxes", True), ("Masks", True)
    assert len({images_in(use(panel, change))[0].tobytes() for change in changes}) == 4


@pytest.mark.slow
def test_the_map_its_lasso_and_its_lists():
    space, wrong = separate_classes()
    panel = use(wb.BrowserPanel(space.data, embeddings=space), row("Suspect labels"))
    assert sorted(panel.shown.indices) == sorted(wrong)
    assert f"{panel.shown.suggestions[0]}?" in tiles_in(panel)[0].note
    use(panel, "Accept the suggestions", select(0), "Find similar")
    assert {decision.record: decision.class_name for decision in panel.decisions} == wrong
    assert len(panel.shown) == 48

    [scatter] = [widget for widget in everything_in(panel) if isinstance(widget, Scatter)]
    scatter.receive({"type": "lasso", "outline": [[-1, -1], [0.5, -1], [0.5, 2], [-1, 2]]})
    assert use(panel).shown.indices.tolist() == np.flatnonzero(space.map().points[:, 0] < 0.5).tolist()
    groups = np.frombuffer(scatter.groups, "<u4")
    assert {index: scatter.legend[groups[index]][0] for index in wrong} == wrong

    use(panel, page("Grid"), "Find problems")
    assert [label for label in rows_in(panel) if "uspect" in label] == ["Suspect labels"]


def test_the_map_does_not_wait_for_the_lists(monkeypatch):
    space, _ = separate_classes()
    monkeypatch.setattr("workbench.explore.neighbors.layout", lambda points, progress: points[:, :2])
    has_map = []
    monkeypatch.setattr(
        space, "outliers", lambda progress: has_map.append(panel._model.map is not None) or space.data[:0]
    )
    panel = wb.BrowserPanel(space.data, embeddings=space)
    use(panel)
    assert has_map == [True]


def test_the_map_does_not_drop_an_audit_that_is_waiting(records, monkeypatch):
    model = BrowseModel()
    model.act(model.use, records)
    model.wait(60)
    gate = threading.Event()
    done = []
    monkeypatch.setattr(records, "verify", lambda progress: gate.wait() and [])
    for name in ("audit", "draw_map", "check_labels"):
        monkeypatch.setattr(model.analysis, name, lambda progress, name=name: done.append(name))
    model.act(model.verify)
    model.act(model.find_problems)
    model.act(model.show_map, True)
    gate.set()
    model.wait(60)
    assert done == ["audit", "draw_map", "check_labels"]


def test_a_guess_is_overruled_in_the_browser():
    panel = use(wb.BrowserPanel(write_records("raw", [{"image": photo(0, 32, 32).tobytes()}])))
    assert "is a guess" in text_of(panel)
    use(panel, ("Height × width × channels", "16 x 64 x 3"), ("Colors are in", "rows"))
    assert images_in(panel)[0].shape == (16, 64, 3)
    assert "is a guess" not in text_of(panel)


def test_records_with_no_image_show_their_features():
    assert "mass: " in tiles_in(use(wb.BrowserPanel(write_records("table", [{"mass": 1.5}]))))[0].tip


def test_new_classes_keep_their_keys_in_the_next_panel_and_an_unused_one_can_be_removed():
    class_tree(".", loose=4)
    classes = [new_class(name) for name in ("cat", "typo", "dog", "bird")]
    use(wb.BrowserPanel("loose"), *classes, row("typo", "Remove"), select(0, key="2"), select(1, key="1"))
    again = use(wb.BrowserPanel("loose"), select(2, key="2"), select(3, key="3"))
    assert [decision.class_name for decision in again.decisions] == ["dog", "cat", "dog", "bird"]


def test_loose_photos_can_be_weeded_without_labelling_them():
    class_tree(".", loose=4)
    use(wb.BrowserPanel("loose"), new_class("unused"), select(0, key="d"), WRITE)
    assert len(wb.open_records("loose-clean")) == 3


def test_of_records_without_classes_only_the_labelled_ones_are_written():
    class_tree(".", loose=5)
    records = wb.convert(wb.open_dataset("loose", format="unlabelled"), "plain", progress=False)
    use(wb.BrowserPanel(records), new_class("cat"), select(0, 1, key="1"), WRITE)
    assert [example.class_name for example in wb.open_records("plain-clean")] == ["cat", "cat"]


def test_of_near_duplicates_the_largest_is_kept_and_the_finding_is_then_settled(flowers):
    shutil.copytree(flowers, "in")
    original = next(Path("in/roses").iterdir())
    with Image.open(original) as image:
        image.reduce(2).save("in/roses/0.jpg", quality=95)
    panel = use(wb.BrowserPanel("in"), "Find problems", row("Near-duplicates"), "Drop the copies")
    assert [decision.filename for decision in panel.decisions] == ["roses/0.jpg"]
    assert "Drop the copies" not in controls(use(panel, row("Near-duplicates")))
