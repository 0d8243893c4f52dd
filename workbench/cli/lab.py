"""Put the lessons in a learner's folder, and open JupyterLab there."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workbench._util import files

FIRST = "00_start_here.ipynb"


def lessons() -> list[Path]:
    """From the installed package, or from the checkout that it runs in."""
    package = Path(__file__).parents[1]
    return sorted((package / "lessons").glob("*.ipynb")) or sorted((package.parent / "notebooks").glob("*.ipynb"))


def role(cell: dict[str, Any]) -> str | None:
    """What a cell's tag says that it is: "exercise", "solution" or "test"."""
    return next((tag for tag in cell["metadata"].get("tags", ()) if tag in ("exercise", "solution", "test")), None)


def for_learners(lesson: Path) -> bytes:
    """A lesson without its tests, and with each solution as folded text that Run All does not run."""
    notebook = json.loads(lesson.read_bytes())
    cells = [cell for cell in notebook["cells"] if role(cell) != "test"]
    notebook["cells"] = [_folded(cell) if role(cell) == "solution" else cell for cell in cells]
    return json.dumps(notebook, indent=1, ensure_ascii=False).encode() + b"\n"


def _folded(solution: dict[str, Any]) -> dict[str, Any]:
    code = "".join(solution["source"]).removeprefix("# Solution\n")
    text = f"<details><summary>Solution</summary>\n\n```python\n{code}\n```\n\n</details>"
    return {"cell_type": "markdown", "id": solution["id"], "metadata": {"tags": ["solution"]}, "source": text}


def copy_lessons(folder: Path) -> list[Path]:
    """Copy those that are missing, so that a learner's work is never overwritten."""
    missing = [lesson for lesson in lessons() if not os.path.lexists(folder / lesson.name)]
    return [files.write_bytes(folder / lesson.name, for_learners(lesson)) for lesson in missing]


def folder_and_options(words: Sequence[str]) -> tuple[str | None, list[str]]:
    """The folder is the first word that is neither a flag of JupyterLab's nor the value of one."""
    for place, word in enumerate(words):
        if not word.startswith("-") and not (place and _takes_a_value(words[place - 1])):
            return word, [*words[:place], *words[place + 1 :]]
    return None, list(words)


def _takes_a_value(word: str) -> bool:
    from jupyterlab.labapp import LabApp

    return word.startswith("-") and "=" not in word and word.lstrip("-") not in LabApp.flags


def open_lab(folder: Path, options: Sequence[str]) -> int:
    """JupyterLab keeps its own defaults: a token, and localhost only."""
    command = [sys.executable, "-m", "jupyterlab", f"--LabApp.default_url=/lab/tree/{FIRST}", *options]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in a container; Jupyter would refuse to start
        print("Starting JupyterLab as root, so the notebooks can change anything on this machine.", flush=True)
        command.append("--allow-root")
    # So that `!workbench` and `!pip` in a cell mean this environment, even if it was not activated.
    environment = os.environ | {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ.get("PATH", "")}
    if environment.get("WORKBENCH_DATA"):  # the lessons run in another folder
        from workbench._util.cache import data_folder

        environment["WORKBENCH_DATA"] = str(data_folder())
    if os.name == "posix":  # become JupyterLab, so that Ctrl-C reaches it alone
        os.chdir(folder)
        os.execve(sys.executable, command, environment)
    return subprocess.call(command, cwd=folder, env=environment)
