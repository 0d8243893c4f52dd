"""Run the lessons, and write them as web pages with their images: one set with solutions and one without."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from nbconvert import HTMLExporter

from workbench._util import files
from workbench._util.cache import data_folder
from workbench.cli import lab
from workbench.errors import WorkbenchError, check_choice, warn

_CELL_SECONDS = 1800  # a slow laptop, on all the real photos
_WIDGET = "application/vnd.jupyter.widget-view+json"


def write(folder: Path, numbers: Sequence[int] = ()) -> Iterator[Path]:
    """Yield each page once it is written. With no `numbers`, of all lessons."""
    lessons = dict(enumerate(lab.lessons()))
    for number in numbers:
        check_choice("--lesson", number, lessons)
    with files.explained(f"write {folder}"):  # before minutes of training
        folder.mkdir(parents=True, exist_ok=True)
    for lesson in (lessons[number] for number in numbers or lessons):
        notebook = _executed(lesson)
        for name, with_solutions in (("exercises", False), ("solutions", True)):
            page = _page(notebook, lesson.stem, with_solutions=with_solutions)
            yield files.write_bytes(folder / name / f"{lesson.stem}.html", page.encode())


def _executed(lesson: Path) -> Any:
    notebook = nbformat.read(lesson, 4)
    tests = [cell for cell in notebook.cells if lab.role(cell) == "test"]
    for cell in tests:
        cell.metadata.tags.append("raises-exception")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        client = NotebookClient(
            notebook, timeout=_CELL_SECONDS, store_widget_state=False, resources={"metadata": {"path": scratch}}
        )
        try:
            client.execute(env=os.environ | {"WORKBENCH_DATA": str(data_folder())})  # it may have been relative
        except CellExecutionError as error:
            raise WorkbenchError(f"{lesson.name} stopped with {error.ename}: {error.evalue}") from error
        except (CellTimeoutError, DeadKernelError) as error:
            raise WorkbenchError(f"{lesson.name} did not finish. `workbench doctor` checks this machine.") from error
    for cell in tests:
        if any(output.output_type == "error" for output in cell.outputs):
            warn(f"The text of {lesson.name} may not match its results here, as this test failed:\n{cell.source}")
    return notebook


def _page(executed: Any, title: str, *, with_solutions: bool) -> str:
    notebook = deepcopy(executed)
    left_out = ("test",) if with_solutions else ("test", "solution")
    notebook.cells = [cell for cell in notebook.cells if lab.role(cell) not in left_out]
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = re.sub(r"\((\d\d_\w+)\.ipynb\)", r"(\1.html)", cell.source)
        else:
            cell.outputs = [] if lab.role(cell) == "exercise" else _for_print(cell.outputs)
    # With no addresses of scripts, a page opens with no network.
    exporter = HTMLExporter(exclude_input_prompt=True, exclude_output_prompt=True, mathjax_url="", require_js_url="")
    exporter.log.disabled = True  # it warns of images with no description
    return str(exporter.from_notebook_node(notebook, {"metadata": {"name": title}})[0])


def _for_print(outputs: list[Any]) -> list[Any]:
    """Without progress bars, and with only the still image of a panel."""
    return [one for one in outputs if _WIDGET not in one.get("data", {}) and "\r" not in one.get("text", "")]
