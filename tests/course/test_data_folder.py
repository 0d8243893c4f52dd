"""The lessons run in another folder than the command, and still find the data that `workbench doctor` found."""

import os
from pathlib import Path

from workbench.cli import lessons


def test_jupyterlab_gets_a_relative_data_folder_in_full(monkeypatch):
    environments, data = [], Path("stick/data").absolute()
    monkeypatch.setenv("WORKBENCH_DATA", "stick/data")
    monkeypatch.setattr(os, "execve", lambda *_: None)
    monkeypatch.setattr(lessons.subprocess, "call", lambda command, cwd, env: environments.append(env))
    Path("class").mkdir()
    lessons.open_lab(Path("class"), [])
    assert environments[0]["WORKBENCH_DATA"] == str(data)
