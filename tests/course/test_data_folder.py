"""The lessons run in another folder than the command, and still find the data that `workbench doctor` found."""

import os
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from workbench.cli import lessons


def test_jupyterlab_gets_a_relative_data_folder_in_full(monkeypatch):
    environments, data = [], Path("stick/data").absolute()
    monkeypatch.setenv("WORKBENCH_DATA", "stick/data")
    monkeypatch.setattr(os, "execve", lambda *_: None)
    monkeypatch.setattr(lessons.subprocess, "call", lambda command, cwd, env: environments.append(env))
    Path("class").mkdir()
    lessons.open_lab(Path("class"), [])
    assert environments[0]["WORKBENCH_DATA"] == str(data)


@pytest.mark.slow
def test_handouts_get_a_relative_data_folder_in_full(monkeypatch):
    Path("data").mkdir()
    cell = new_code_cell("import os\nassert os.path.isdir(os.environ['WORKBENCH_DATA'])")
    nbformat.write(new_notebook(cells=[cell]), "lesson.ipynb")
    monkeypatch.setenv("WORKBENCH_DATA", "data")
    monkeypatch.setattr(lessons, "notebooks", lambda: [Path("lesson.ipynb")])
    assert len(list(lessons.write_handouts(Path("out")))) == 2
