"""Write the reference from the docstrings: python -m docs.reference"""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path

import workbench as wb

HEAD = """# Reference

The public names, from their docstrings, after `import workbench as wb` and
`from workbench import augment as aug, classic, course, samples`. `help(name)` also shows the types. Long jobs take
`progress=`: a function that gets each `Progress`, `True` or `None` for a bar, or `False` for silence.
"""
SPACES = {"wb": wb, "aug": wb.augment, "samples": wb.samples, "classic": wb.classic, "course": wb.course}
# What calls return, and what all panels share. These are used and never made, so they have no public name.
RESULTS = {
    "conversion.survey": ["Survey"],
    "viz.display": ["Displayed"],
    "viz.findings": ["Findings"],
    "augment.preview": ["Preview"],
    "explore.affinity": ["Affinity", "Effect"],
    "explore.embedding": ["Embeddings", "Map"],
    "panels.base.panel": ["Panel"],
    "training.evaluation": ["Evaluation", "Mistake", "ClassScore"],
    "training.prediction": ["Predictions", "Prediction"],
    "training.explanation": ["Explanation"],
    "training.comparison": ["Comparison"],
}


def signature(thing) -> str:
    try:
        given = inspect.signature(thing).parameters.values()
    except ValueError:  # a built-in's, as of an exception
        return "(…)"
    bare = [one.replace(annotation=one.empty) for one in given if one.name != "self" and one.name[0] != "_"]
    return str(inspect.Signature(bare)).replace(repr(dataclasses.MISSING), "…")


def words(thing) -> str:
    """Its own docstring, with its arguments as a list and its example as code."""
    doc = inspect.cleandoc(thing.__doc__ or "")
    if doc.startswith(f"{getattr(thing, '__name__', '')}("):  # a dataclass's, made from its fields
        return ""
    text, *sections = re.split(r"\n\n(Args|Attributes|Returns|Raises|Example):\n", doc)
    parts = [text]
    for title, body in zip(sections[::2], map(textwrap.dedent, sections[1::2]), strict=True):
        if title == "Example":
            parts.append(f"```pycon\n{body}\n```")
        elif title in ("Args", "Attributes"):
            parts.append(re.sub(r"(?m)^([\w*]+): ", r"- `\1`: ", body.replace("\n    ", " ")))
        else:
            parts.append(f"{title}: {' '.join(body.split())}")
    return "\n\n".join(parts)


def field_names(kind: type) -> list[str]:
    names = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return [name for name in getattr(kind, "_fields", names) if not name.startswith("_")]


def members(kind) -> dict[str, object]:
    """A class's own public methods and properties. Those of a built-in step only keep the contract of `Step`."""
    if not inspect.isclass(kind) or (issubclass(kind, wb.augment.Step) and not inspect.isabstract(kind)):
        return {}
    public = {}
    for name, member in vars(kind).items():
        is_property = isinstance(member, property | cached_property)
        if not name.startswith("_") and (is_property or inspect.isroutine(member)) and name not in field_names(kind):
            public[name] = member if is_property else getattr(kind, name)
    return public


def results() -> list[type]:
    return [getattr(import_module(f"workbench.{module}"), name) for module in RESULTS for name in RESULTS[module]]


def public_things() -> dict[str, object]:
    """Every public function, class, method and property, by its name."""
    things = {f"{prefix}.{name}": getattr(space, name) for prefix, space in SPACES.items() for name in space.__all__}
    things |= {kind.__name__: kind for kind in results()}
    inside = {f"{title}.{name}": member for title, thing in things.items() for name, member in members(thing).items()}
    return {name: thing for name, thing in things.items() if callable(thing)} | inside


def entry(title: str, thing, *, is_called: bool = True) -> Iterator[str]:
    yield f"### `{title}`"
    if is_called and callable(thing):
        yield textwrap.fill(
            f"{thing.__name__}{signature(thing)}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8
        )
    yield words(thing) if callable(thing) else ""
    if not is_called and field_names(thing) and "Attributes:" not in thing.__doc__:
        yield "Fields: " + ", ".join(f"`.{name}`" for name in field_names(thing))
    for name, member in members(thing).items():
        yield f"#### `.{name}{signature(member) if callable(member) else ''}`"
        yield words(member)


def page() -> str:
    parts = [HEAD.strip()]
    for prefix, module in SPACES.items():
        parts.append(f"## {module.__name__}")
        for name in sorted(module.__all__, key=str.lower):
            parts += entry(f"{prefix}.{name}", getattr(module, name))
    parts.append("## Results, and all panels")
    for kind in results():
        parts += entry(kind.__name__, kind, is_called=False)
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), "utf-8")
