"""The lessons: a learner's copies in JupyterLab, and handouts as web pages."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from workbench._util import files
from workbench._util.cache import data_folder
from workbench.errors import WorkbenchError, check_choice, import_extra, warn

FIRST = "00_start_here.ipynb"
_CELL_SECONDS = 1800  # a slow laptop, on all the real photos
_WIDGET = "application/vnd.jupyter.widget-view+json"


def notebooks() -> list[Path]:
    """List the lessons of the installed package, or of the checkout that it runs in."""
    package = Path(__file__).parents[1]
    return sorted((package / "lessons").glob("*.ipynb")) or sorted((package.parent / "notebooks").glob("*.ipynb"))


def role(cell: dict[str, Any]) -> str | None:
    """Return what a cell's tag says that it is: "exercise", "solution" or "test"."""
    return next((tag for tag in cell["metadata"].get("tags", ()) if tag in ("exercise", "solution", "test")), None)


def for_learners(lesson: Path) -> bytes:
    """Return a lesson without its tests, and with each solution as folded text that Run All does not run."""
    notebook = json.loads(lesson.read_bytes())
    cells = [cell for cell in notebook["cells"] if role(cell) != "test"]
    notebook["cells"] = [_folded(cell) if role(cell) == "solution" else cell for cell in cells]
    return json.dumps(notebook, indent=1, ensure_ascii=False).encode() + b"\n"


def _folded(solution: dict[str, Any]) -> dict[str, Any]:
    code = "".join(solution["source"]).removeprefix("# Solution\n")
    text = f"<details><summary>Solution</summary>\n\n```python\n{code}\n```\n\n</details>"
    return {"cell_type": "markdown", "id": solution["id"], "metadata": {"tags": ["solution"]}, "source": text}


def copy_lessons(folder: Path) -> list[Path]:
    """Copy the lessons that the folder lacks, so that a learner's work is never overwritten."""
    missing = [lesson for lesson in notebooks() if not os.path.lexists(folder / lesson.name)]
    return [files.write_bytes(folder / lesson.name, for_learners(lesson)) for lesson in missing]


def folder_and_options(words: Sequence[str]) -> tuple[str | None, list[str]]:
    """Pick out the folder, which is the first word that is neither a flag of JupyterLab's nor the value of one."""
    for index, word in enumerate(words):
        is_value = index > 0 and _takes_a_value(words[index - 1])
        if not word.startswith("-") and not is_value:
            return word, [*words[:index], *words[index + 1 :]]
    return None, list(words)


def _takes_a_value(word: str) -> bool:
    if not word.startswith("-") or "=" in word:
        return False
    from jupyterlab.labapp import LabApp

    return word.lstrip("-") not in LabApp.flags


def open_lab(folder: Path, options: Sequence[str]) -> int:
    """Start JupyterLab, with its own defaults: a token, and localhost only."""
    command = [sys.executable, "-m", "jupyterlab", f"--LabApp.default_url=/lab/tree/{FIRST}", *options]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in a container; Jupyter would refuse to start
        print("Starting JupyterLab as root, so the notebooks can change anything on this machine.", flush=True)
        command.append("--allow-root")
    # So that `!workbench` and `!pip` in a cell mean this environment, even if it was not activated.
    environment = os.environ | {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ.get("PATH", "")}
    if environment.get("WORKBENCH_DATA"):  # the lessons run in another folder
        environment["WORKBENCH_DATA"] = str(data_folder())
    if os.name == "posix":  # become JupyterLab, so that Ctrl-C reaches it alone
        os.chdir(folder)
        os.execve(sys.executable, command, environment)
    return subprocess.call(command, cwd=folder, env=environment)


def write_handouts(folder: Path, edited: Path, numbers: Sequence[int] = ()) -> Iterator[tuple[Path, Path]]:
    """Run the lessons of these numbers, or all, and yield each page with its lesson once it is written.

    Where the folder `edited` has a copy of a lesson, that copy is run, in that folder.
    """
    import_extra("nbconvert", "handouts", "Writing handouts")  # it brings nbformat and nbclient
    lessons = dict(enumerate(notebooks()))
    for number in numbers:
        check_choice("--lesson", number, lessons)
    with files.explained(f"write {folder}"):  # fail now, and not after minutes of training
        folder.mkdir(parents=True, exist_ok=True)
    for number in numbers or lessons:
        packaged = lessons[number]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            is_edited = (edited / packaged.name).is_file()
            lesson = edited / packaged.name if is_edited else packaged
            home = Path(edited if is_edited else scratch).resolve()
            notebook = _executed(lesson, home)
        for name, with_solutions in (("exercises", False), ("solutions", True)):
            page = _page(notebook, lesson.stem, with_solutions=with_solutions)
            page = page.replace(f"{home}{os.sep}", "")  # the readers do not have this folder
            yield files.write_bytes(folder / name / f"{lesson.stem}.html", page.encode()), lesson


def _executed(lesson: Path, home: Path) -> Any:
    import nbformat
    from nbclient import NotebookClient
    from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError

    try:
        notebook = nbformat.read(lesson, 4)
    except ValueError as error:
        raise WorkbenchError(f"{lesson} is not a notebook. Delete it to use the packaged lesson.") from error
    for index, cell in enumerate(notebook.cells):
        folded = re.search(r"(?s)```python\n(.*)\n```", cell.source)
        if folded and role(cell) == "solution":
            notebook.cells[index] = nbformat.v4.new_code_cell(f"# Solution\n{folded[1]}", metadata=cell.metadata)
    tests = [cell for cell in notebook.cells if role(cell) == "test"]
    for cell in tests:
        cell.metadata.tags.append("raises-exception")
    client = NotebookClient(
        notebook, timeout=_CELL_SECONDS, store_widget_state=False, resources={"metadata": {"path": str(home)}}
    )
    # WORKBENCH_DATA may have been a relative path, and the lesson runs in another folder.
    # WORKBENCH_HANDOUT makes a panel finish its work before it draws its still image.
    environment = os.environ | {"WORKBENCH_DATA": str(data_folder()), "WORKBENCH_HANDOUT": "1"}
    try:
        client.execute(env=environment)
    except CellExecutionError as error:
        raise WorkbenchError(f"{lesson} stopped with {error.ename}: {error.evalue}") from error
    except (CellTimeoutError, DeadKernelError) as error:
        raise WorkbenchError(f"{lesson} did not finish. `workbench doctor` checks this machine.") from error
    for cell in tests:
        if any(output.output_type == "error" for output in cell.outputs):
            warn(f"The text of {lesson.name} may not match its results here, as this test failed:\n{cell.source}")
    return notebook


def _page(executed: Any, title: str, *, with_solutions: bool) -> str:
    from nbconvert import HTMLExporter

    notebook = deepcopy(executed)
    left_out = ("test",) if with_solutions else ("test", "solution")
    notebook.cells = [cell for cell in notebook.cells if role(cell) not in left_out]
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = re.sub(r"\((\d\d_\w+)\.ipynb\)", r"(\1.html)", cell.source)
        else:
            cell.outputs = [] if role(cell) == "exercise" else _for_print(cell.outputs)
    # The scripts' URLs are empty, so that a page opens offline.
    exporter = HTMLExporter(exclude_input_prompt=True, exclude_output_prompt=True, mathjax_url="", require_js_url="")
    exporter.log.disabled = True  # it warns of images with no description
    return str(exporter.from_notebook_node(notebook, {"metadata": {"name": title}})[0])


def _for_print(outputs: list[Any]) -> list[Any]:
    """Leave out progress bars, widgets, and the kernel's temporary file in a warning. A panel's still image stays."""
    for output in outputs:
        if output.output_type == "stream":
            output.text = re.sub(r"(?m)^\S*ipykernel_\d+\S+ ", "", output.text)
    return [
        output for output in outputs if _WIDGET not in output.get("data", {}) and "\r" not in output.get("text", "")
    ]
