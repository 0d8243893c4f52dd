"""How a dataset came about, as data: the call that opened it, and the selections made since."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from workbench._util import files
from workbench.errors import keywords


class Variable(str):
    """The name of an argument that is in memory, such as an array. It prints without quotes."""

    __repr__ = str.__str__


class Call(NamedTuple):
    function: str  # a name in `wb`
    argument: Any  # a path as text, a list of those, or a list of Origins
    options: Mapping[str, Any]  # None stands for one that was left out

    def __str__(self) -> str:
        return f"{self.function}({self.argument!r}{keywords(self.options)})"


class Selection(NamedTuple):
    """One step from a dataset to a part of it. Its code is only made when needed, as a list of indices may be long."""

    template: str  # such as ".filter({!r})"
    value: Any = None

    def __str__(self) -> str:
        return self.template.format(self.value.tolist() if isinstance(self.value, np.ndarray) else self.value)


class Origin(NamedTuple):
    call: Call
    selections: tuple[Selection, ...]

    def __repr__(self) -> str:
        """Return Python that gives the dataset again."""
        return f"wb.{self.call}{''.join(map(str, self.selections))}"

    def path_and_options(self) -> tuple[str, dict[str, Any]] | None:
        """Return the arguments of `open_dataset` that give the dataset again, if one path and some options do."""
        function, argument, options = self.call
        if self.selections or not _is_path(argument):
            return None
        stated = {name: value for name, value in options.items() if value is not None}
        if function == "ImageFolder":
            stated["format"] = stated.pop("labels", "folders")
        return argument, stated

    def absolute(self) -> "Origin":
        """Make the paths absolute, for a script that runs in any folder."""
        function, argument, options = self.call
        paths = {name: _absolute(options[name]) for name in ("root", "class_names") if _is_path(options.get(name))}
        return self._replace(call=Call(function, _absolute(argument), {**options, **paths}))


def _absolute(argument: Any) -> Any:
    if isinstance(argument, Origin):
        return argument.absolute()
    if isinstance(argument, list):
        return list(map(_absolute, argument))
    return files.absolute(argument) if _is_path(argument) else argument


def _is_path(argument: Any) -> bool:
    return type(argument) is str  # not isinstance, since a Variable is a str too
