"""The set-up files agree with each other, and the reference with the docstrings."""

import re
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

import workbench as wb
from tests.helpers import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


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
