"""Every public name has a docstring that stands alone, and its example runs.

An example runs in an empty folder of its own, and may use:

- `wb`, `aug`, `classic`, `course`, `samples` and `np`;
- the folder "photos", with 12 drawn flowers of each of five classes, and "flower_records", its conversion;
- `records`, which is that conversion: 50 examples for training and 10 for validation;
- `run`, which was trained on it with `wb.Recipe.light(32)`.
"""

import doctest
import inspect
import re
import shutil

import numpy as np
import pytest

import workbench as wb
from docs.reference import public_things, results


def examples_of(thing):
    return doctest.DocTestParser().get_examples(inspect.cleandoc(thing.__doc__ or ""))


def pytest_generate_tests(metafunc):
    """Listing the names starts Keras, which the quick tests must do without."""
    if "thing" in metafunc.fixturenames:
        things = {} if metafunc.config.getoption("--quick") else public_things()
        if "example" in metafunc.function.__name__:
            things = {name: thing for name, thing in things.items() if examples_of(thing)}
        metafunc.parametrize("thing", things.values(), ids=things.keys())


pytestmark = pytest.mark.framework


def test_a_docstring_describes_every_argument(thing):
    assert thing.__doc__ and not re.match(r"\w+\(", thing.__doc__)  # as a dataclass makes up for itself
    try:
        parameters = inspect.signature(thing).parameters
    except (TypeError, ValueError):  # a property, or an exception
        parameters = {}
    if any(thing is result for result in results()):  # users get these, and never make them
        parameters = {}
    described = set(re.findall(r"(?m)^ +\*{0,2}(\w+): ", thing.__doc__))
    assert {name for name in parameters if name != "self" and name[0] != "_"} <= described


def test_an_example_gives_what_it_shows(thing, flowers, records, request):
    examples = examples_of(thing)
    code = "".join(example.source for example in examples)
    variables = {name: getattr(wb, name) for name in ("classic", "course", "samples")}
    variables |= {"wb": wb, "aug": wb.augment, "np": np, "records": records}
    if re.search(r"\brun\b", code) and not re.search(r"(?m)^run = ", code):
        variables["run"] = request.getfixturevalue("run")
    if re.search(r"wb\.(embed|affinity)\(", code):
        request.getfixturevalue("weights")  # which skips the test where they cannot be downloaded
    for name, folder in {"photos": flowers, "flower_records": records.path}.items():
        if f'"{name}' in code:
            shutil.copytree(folder, name)
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    runner.run(doctest.DocTest(examples, variables, "example", None, None, None), out=report.append)
    assert not report, "".join(report)


def test_most_public_names_have_an_example():
    things = public_things()
    without = [name for name, thing in things.items() if not examples_of(thing)]
    assert len(without) <= 0.15 * len(things), without
