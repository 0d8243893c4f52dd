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
    """Its own docstring, with the lines under "Args:" as a list."""
    doc = inspect.cleandoc(thing.__doc__ or "")
    if doc.startswith(f"{getattr(thing, '__name__', '')}("):  # a dataclass's, made from its fields
        return ""
    text, _, arguments = doc.partition("\n\nArgs:")
    listed = re.sub(r"\n    (\w+): ", r"\n- `\1`: ", re.sub(r"\n {8}", " ", arguments))
    return f"{text}\n{listed}".strip()


def members(kind: type, *, with_fields: bool) -> Iterator[str]:
    fields = [one.name for one in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    fields = [name for name in getattr(kind, "_fields", fields) if not name.startswith("_")]
    if fields and with_fields:
        yield "- " + ", ".join(f"`.{name}`" for name in fields)
    for name, member in vars(kind).items():
        is_property = isinstance(member, property | cached_property)
        if not name.startswith("_") and (is_property or inspect.isroutine(member)) and name not in fields:
            thing = member if is_property else getattr(kind, name)
            call = f"- `.{name}{'' if is_property else signature(thing)}`"
            yield f"{call} {words(thing)}".strip().replace("\n\n", "\n").replace("\n", "\n  ")


def entry(title: str, thing, *, is_called: bool = True) -> Iterator[str]:
    yield f"### `{title}`"
    if is_called and callable(thing):
        yield textwrap.fill(
            f"{thing.__name__}{signature(thing)}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8
        )
    yield words(thing) if callable(thing) else ""
    is_step = inspect.isclass(thing) and issubclass(thing, wb.augment.Step) and not inspect.isabstract(thing)
    if inspect.isclass(thing) and not is_step:
        yield "\n".join(members(thing, with_fields=not is_called))


def page() -> str:
    parts = [HEAD.strip()]
    for prefix, module in SPACES.items():
        parts.append(f"## {module.__name__}")
        for name in sorted(module.__all__, key=str.lower):
            parts += entry(f"{prefix}.{name}", getattr(module, name))
    parts.append("## Results, and all panels")
    for module, names in RESULTS.items():
        for name in names:
            parts += entry(name, getattr(import_module(f"workbench.{module}"), name), is_called=False)
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), "utf-8")
