"""The set-up files agree with each other, and the docs' examples run."""

import re
import shutil
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

import workbench as wb
from tests.helpers import ROOT, make_tree, photo

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_conda_environment_is_the_one_that_make_lab_installs():
    python, _, through_pip = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    extras = re.search(r"EXTRAS_lab := (.*)", (ROOT / "Makefile").read_text())[1]
    assert python.removeprefix("python=") in SpecifierSet(PROJECT["requires-python"])
    assert through_pip == {"pip": ["-c constraints.txt", f"-e .[{extras}]"]}
    assert set(extras.split(",")) <= PROJECT["optional-dependencies"].keys()
    assert f'pip install -c constraints.txt -e ".[{extras}]"' in (ROOT / "README.md").read_text()


def test_every_dependency_is_pinned_within_its_range():
    text = (ROOT / "constraints.txt").read_text()
    assert "://" not in text
    groups = [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
    for needed in (Requirement(line) for group in groups for line in group if not line.startswith(PROJECT["name"])):
        pins = re.findall(rf"(?m)^{canonicalize_name(needed.name)}==(\S+)", text)
        assert pins and all(pin in needed.specifier for pin in pins), needed


@pytest.mark.framework
def test_the_reference_says_what_the_docstrings_say():
    from docs.reference import page

    assert (ROOT / "docs/reference.md").read_text("utf-8") == page(), "run python -m docs.reference"
    assert all(f"### `wb.{name}`" in page() for name in wb.__all__)


@pytest.mark.framework
def test_no_module_takes_the_place_of_a_public_name():
    assert not {path.stem for path in (ROOT / "workbench").iterdir()} & set(wb.__all__)
    assert all(callable(getattr(wb, name)) for name in wb.__all__)


@pytest.mark.framework
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page, flowers, records):
    text = page.read_text()
    for target in re.findall(r"\]\((?!http)([^)#]+)", re.sub(r"(?s)```.*?```", "", text)):
        assert (page.parent / target).exists(), target
    # The files that the examples speak of.
    shutil.copytree(flowers, "photos")
    shutil.copytree(records.path, "flower_records")
    Path("labels.csv").write_text("".join(f"{path},{path.parent.name}\n" for path in Path("photos").glob("*/*")))
    make_tree("cifar", {"data.bin": b"".join(bytes([n % 2]) + photo(n, 32, 32).tobytes() for n in range(9))})
    variables = {}
    for example in re.findall(r"(?s)```python\n(.*?)```", text):
        exec(example, variables)
