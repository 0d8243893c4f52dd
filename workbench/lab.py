"""Put the lessons in a learner's folder, and open JupyterLab there."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from workbench._util import files

FIRST = "00_start_here.ipynb"


def lessons() -> list[Path]:
    """From the installed package, or from the checkout that it runs in."""
    package = Path(__file__).parent
    return sorted((package / "lessons").glob("*.ipynb")) or sorted((package.parent / "notebooks").glob("*.ipynb"))


def copy_lessons(folder: Path) -> list[Path]:
    """Copy those that are missing, so that a learner's work is never overwritten."""
    missing = [lesson for lesson in lessons() if not os.path.lexists(folder / lesson.name)]
    return [files.write_bytes(folder / lesson.name, lesson.read_bytes()) for lesson in missing]


def open_lab(folder: Path, options: Sequence[str]) -> int:
    """JupyterLab keeps its own defaults: a token, and localhost only."""
    command = [sys.executable, "-m", "jupyterlab", f"--LabApp.default_url=/lab/tree/{FIRST}", *options]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in a container; Jupyter would refuse to start
        print("Starting JupyterLab as root, so the notebooks can change anything on this machine.", flush=True)
        command.append("--allow-root")
    # So that `!workbench` and `!pip` in a cell mean this environment, even if it was not activated.
    environment = os.environ | {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ.get("PATH", "")}
    if os.name == "posix":  # become JupyterLab, so that Ctrl-C reaches it alone
        os.chdir(folder)
        os.execve(sys.executable, command, environment)
    return subprocess.call(command, cwd=folder, env=environment)
