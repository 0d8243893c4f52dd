"""The lessons' form and their exercises. `make test` also runs them unanswered, through nbval."""

import re

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

from workbench import course, lab

LESSONS = {path.name: nbformat.read(path, 4) for path in lab.lessons()}


def tagged(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


@pytest.mark.parametrize("name", LESSONS)
def test_a_lesson_has_its_frame_and_no_outputs(name):
    notebook, later = LESSONS[name], [other for other in LESSONS if other > name]
    assert re.search(r"(?s)\d+ minutes.*Questions.*Objectives", notebook.cells[0].source)
    assert "Key points" in notebook.cells[-1].source
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    if later:
        assert f"({later[0]})" in notebook.cells[-1].source
        assert 2 <= len(tagged(notebook, "exercise")) == len(tagged(notebook, "solution")) <= 3


def test_every_check_belongs_to_one_exercise():
    cells = [cell for notebook in LESSONS.values() for cell in tagged(notebook, "exercise")]
    assert sorted(re.search(r'check\("(\w+)"', cell.source)[1] for cell in cells) == sorted(course._EXERCISES)


@pytest.mark.framework
@pytest.mark.parametrize("name", [name for name in LESSONS if tagged(LESSONS[name], "exercise")])
def test_solutions_pass_and_blank_or_wrong_answers_do_not(name):
    notebook = nbformat.from_dict(LESSONS[name])
    solutions, cells = iter(tagged(notebook, "solution")), []
    for cell in notebook.cells[: notebook.cells.index(tagged(notebook, "exercise")[-1]) + 1]:
        if cell in tagged(notebook, "exercise"):
            blank, *_, check = cell.source.splitlines()
            solution = re.search(r"(?s)```python\n(.*)```", next(solutions).source)[1]
            attempts = f"{blank}\nassert 'Hint: ' in repr({check}) and not {check}\n"
            attempts += f"{blank.replace('...', '-7')}\nassert not {check}\n"
            cells.append(new_code_cell(f"{attempts}{solution}\nassert {check}, {check}"))
        elif cell.cell_type == "code" and not re.search(r"(?<!/)\bpanel\b(?!\.wait)|wb.doctor", cell.source, re.M):
            # The exercises need runs, but not good ones.
            source = re.sub(r'(epochs=|"epochs": )\w+', r"\g<1>2", cell.source)
            cells.append(new_code_cell(re.sub(r"(?m)^(assert .*|panel.wait.*)", "", source)))
    notebook.cells = cells
    NotebookClient(notebook, timeout=300, kernel_name="python3").execute()
    assert all(cell.execution_count for cell in notebook.cells)
