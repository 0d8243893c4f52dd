"""The lessons' form, the learners' copies and the handouts. `make test` runs the lessons themselves, under nbval."""

import ast
import re
from itertools import pairwise
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

import workbench as wb
from tests.helpers import ROOT
from workbench.cli import lessons, main
from workbench.course.checking import EXERCISES
from workbench.panels.convert.model import SETTINGS

LESSONS = {path.name: nbformat.read(path, 4) for path in lessons.notebooks()}
SETS = ("exercises", "solutions")


def with_role(notebook, role):
    return [cell for cell in notebook.cells if cell.cell_type == "code" and lessons.role(cell) == role]


def names_in(cell):
    """The global names that a cell sets, and all that it reads."""
    tree = ast.parse(cell.source)
    read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    targets = [target for node in tree.body if isinstance(node, ast.Assign) for target in node.targets]
    written = {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}
    return written | {node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}, read


@pytest.mark.parametrize("name", LESSONS)
def test_a_lesson_has_its_frame_and_no_outputs(name):
    notebook, later = LESSONS[name], [other for other in LESSONS if other > name]
    text = "\n".join(cell.source for cell in notebook.cells)
    assert re.search(r"(?s)\d+ minutes.*Questions.*Objectives", notebook.cells[0].source)
    assert all(part in text for part in ("**Predict", "### Exercise", "### Stretch", "## Key points"))
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    if later:
        assert f"({later[0]})" in notebook.cells[-1].source


@pytest.mark.parametrize("name", LESSONS)
def test_the_schedule_has_the_lessons_own_minutes(name):
    title, minutes = re.match(r"# (.*)\n\n\*\*(\d+) minutes", LESSONS[name].cells[0].source).groups()
    assert f"| {title} | {minutes} |" in (ROOT / "docs/teaching.md").read_text("utf-8")


@pytest.mark.parametrize("name", LESSONS)
def test_each_exercise_has_a_solution_that_the_lesson_puts_to_its_check(name):
    cells = LESSONS[name].cells
    for place, (cell, following) in enumerate(pairwise(cells)):
        assert (lessons.role(cell) == "exercise") == (lessons.role(following) == "solution")
        if lessons.role(cell) == "exercise" and (call := re.search(r"(?m)^check\(.*", cell.source)):
            assert f"assert {call[0]}" in cells[place + 2].source


def test_the_controls_that_the_lessons_name_in_italics_exist():
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "workbench/panels").rglob("*.py"))
    labels = {*re.findall(r'(?="([^"\n]+)")', sources), *(setting.label for setting in SETTINGS)}
    text = "\n".join(cell.source for notebook in LESSONS.values() for cell in notebook.cells)
    named = set(re.findall(r"(?<!\*)\*([A-Z][^*\n]*)\*(?!\*)", text))
    assert "Find problems" in named
    assert named <= labels


def test_every_check_belongs_to_one_exercise():
    sources = [cell.source for notebook in LESSONS.values() for cell in with_role(notebook, "exercise")]
    assert sorted(re.findall(r'check\("(\w+)"', "\n".join(sources))) == sorted(EXERCISES)


@pytest.mark.parametrize("name", LESSONS)
def test_no_cell_depends_on_an_answer_or_a_test(name):
    """So Run All works on a learner's copy, whatever the answers are."""
    from_answers, left_out = set(), set()
    for cell in (cell for cell in LESSONS[name].cells if cell.cell_type == "code"):
        (written, read), role = names_in(cell), lessons.role(cell)
        if role in ("solution", "test"):
            left_out |= written - from_answers
            continue
        assert not (read - written) & (left_out if role == "exercise" else left_out | from_answers), cell.source
        left_out -= written
        from_answers = from_answers | written if role == "exercise" else from_answers - written


def test_a_learners_copy_has_no_tests_and_runs_no_solution():
    for path in lessons.copy_lessons(Path("class")):
        copy = nbformat.read(path, 4)
        nbformat.validate(copy)
        code = [cell.source for cell in copy.cells if cell.cell_type == "code"]
        text = "\n".join(cell.source for cell in copy.cells if cell.cell_type == "markdown")
        assert not re.search(r"\bassert\b|\.wait\(|# Solution", "\n".join(code))
        assert text.count("<summary>Solution</summary>") == len(with_role(LESSONS[path.name], "exercise"))


@pytest.mark.slow
def test_handouts_are_the_instructors_lesson_with_its_images_and_only_one_set_has_the_solutions(capsys):
    path = lessons.copy_lessons(Path("out"))[2]
    edited = nbformat.read(path, 4)
    shows_paths = "import warnings\nwarnings.warn(str(records.path.absolute()))"
    edited.cells += [new_markdown_cell("Lunch is at noon."), new_code_cell(shows_paths)]
    nbformat.write(edited, path)
    assert main(["handouts", "out", "--lesson", "2"]) == 0
    exercises, solutions = (Path(f"out/{name}/02_raw_and_cifar.html").read_text("utf-8") for name in SETS)
    assert capsys.readouterr().out.count("from out/02_raw_and_cifar.ipynb") == 2
    assert "# Solution" in solutions and "# Solution" not in exercises
    for page in (exercises, solutions):
        assert page.count('src="data:image/png') >= 5 and 'href="03_browse_and_audit.html"' in page
        assert "A test of the lesson" not in page and "Not answered" not in page
        assert "Lunch is at noon." in page
        assert "UserWarning: work/02/cifar" in page and "ipykernel_" not in page
        assert not re.search(r'(src|href)="https?:', page)
    assert [path.name for path in Path().iterdir()] == ["out"]


def test_handouts_look_for_copies_where_lab_puts_them(capsys):
    lessons.copy_lessons(Path("workbench-lessons"))[0].write_text("no notebook")
    assert main(["handouts", "--lesson", "0"]) == 1
    assert "workbench-lessons/00_start_here.ipynb is not a notebook" in capsys.readouterr().err


def test_handouts_refuse_a_lesson_that_is_not_there(capsys):
    assert main(["handouts", "--lesson", "8"]) == 1
    assert "--lesson" in capsys.readouterr().err and not any(Path().iterdir())


@pytest.mark.slow
def test_a_failed_test_warns_of_a_handout_and_a_failed_cell_stops_it(monkeypatch):
    Path("data").mkdir()
    monkeypatch.setenv("WORKBENCH_DATA", "data")  # a lesson runs in another folder, and must still find it
    finds_data = new_code_cell("import os\nassert os.path.isdir(os.environ['WORKBENCH_DATA'])")
    cells = {"tested": new_code_cell("assert 1 > 2", metadata={"tags": ["test"]}), "broken": new_code_cell("1 / 0")}
    for name, cell in cells.items():
        nbformat.write(new_notebook(cells=[finds_data, cell]), f"{name}.ipynb")
    monkeypatch.setattr(lessons, "notebooks", lambda: [Path("tested.ipynb"), Path("broken.ipynb")])
    with pytest.warns(UserWarning, match="may not match"), pytest.raises(wb.WorkbenchError, match="broken.*ZeroDiv"):
        list(lessons.write_handouts(Path("out"), Path("out")))
    assert sorted(path.name for path in Path("out").glob("*/*")) == ["tested.html"] * 2
