"""The manual's examples run, its links lead somewhere, and its pictures are all in use."""

import inspect
import re
import shutil
from pathlib import Path

import pytest

import workbench as wb
from docs.examples import examples_of
from tests.helpers import ROOT, make_tree, photo
from workbench import augment as aug

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PICTURES = sorted((ROOT / "docs/images").iterdir())


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


def links(page):
    """The file and the anchor of each link within the project."""
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_and_pictures_exist(page):
    for path, anchor in links(page):
        assert path.exists(), path
        assert not anchor or anchor in anchors(path), f"{path.name}#{anchor}"


def test_every_picture_is_on_a_page():
    linked = {path for page in PAGES for path, _ in links(page)}
    assert [picture.name for picture in PICTURES if picture not in linked] == []


def test_the_pictures_total_under_three_megabytes():
    assert sum(picture.stat().st_size for picture in PICTURES) < 3_000_000


def test_the_gallery_has_every_built_in_step():
    from docs.pictures import GALLERY

    classes = [value for value in map(vars(aug).get, aug.__all__) if inspect.isclass(value)]
    steps = {kind for kind in classes if issubclass(kind, aug.Step)}
    assert {type(step) for step in GALLERY} == steps - {aug.Step, aug.GeometricStep, aug.Apply}


@pytest.fixture
def one_epoch(monkeypatch):
    """Later epochs would only take time."""
    train = wb.train

    def train_briefly(*arguments, **options):
        if options.get("epochs"):
            options["epochs"] = 1
        return train(*arguments, **options)

    monkeypatch.setattr(wb, "train", train_briefly)


@pytest.mark.framework
@pytest.mark.parametrize("page", [page for page in PAGES if examples_of(page)], ids=lambda page: page.name)
def test_a_pages_examples_run(page, flowers, records, one_epoch, request):
    text = page.read_text("utf-8")
    # The files that the reader has, or has made on an earlier page.
    shutil.copytree(flowers, "photos")
    Path("labels.csv").write_text("".join(f"{path},{path.parent.name}\n" for path in Path("photos").glob("*/*")))
    make_tree("cifar", {"data.bin": b"".join(bytes([n % 2]) + photo(n, 32, 32).tobytes() for n in range(9))})
    if page.name != "converting.md":
        shutil.copytree(records.path, "flower_records")
    if 'wb.open_run("runs/flowers")' in text:
        shutil.copytree(request.getfixturevalue("run").path, "runs/flowers")
    variables = {}
    for example in examples_of(page):
        if example.is_tested:
            example.run(variables)
