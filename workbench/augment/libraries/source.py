"""Other people's layers, transforms and functions as Python that makes them again, for a recipe's `repr`."""

import ast
import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from workbench.augment.libraries.adapters import Inference, is_layer, is_transform, name_of, transforms_of

_IMPORTS = {
    "functools": "import functools",
    "A": "import albumentations as A",
    "keras": "import keras",
    "np": "import numpy as np",
    "tf": "import tensorflow as tf",
}

_PREFIXES = {"keras": "keras.layers.", "albumentations": "A."}  # of each library's classes


def imports_for(code: str) -> list[str]:
    """List the imports of other libraries that this code needs."""
    without_texts = re.sub(r"'.*?'", "", code)
    return [line for name, line in _IMPORTS.items() if re.search(rf"(?<![\w.]){name}\.\w", without_texts)]


def source_of(value: Any) -> str:
    """Write a library's layer or transform with its settings. The user's own code is written by its name."""
    if isinstance(value, Inference):
        return _call("aug.Inference", [value.function], {})
    if isinstance(value, partial):
        return _call("functools.partial", [value.func, *value.args], value.keywords)
    if is_layer(value) or is_transform(value):
        return _constructor(value)
    if isinstance(value, np.ndarray | np.generic):
        return source_of(value.tolist())
    if isinstance(value, list):
        return f"[{', '.join(map(source_of, value))}]"
    if not callable(value):
        return repr(value)
    name = name_of(value)
    if name == "<lambda>":
        return _lambda_source(value) or name
    return f"np.{name}" if getattr(np, name, None) is value else name


def _call(name: str, arguments: list[Any], options: Mapping[str, Any]) -> str:
    parts = [*map(source_of, arguments), *(f"{option}={source_of(value)}" for option, value in options.items())]
    return f"{name}({', '.join(parts)})"


def _constructor(code: Any) -> str:
    """Write the call that makes a layer or a transform, with those settings that are not at their defaults."""
    if is_layer(code) and transforms_of(code) != [code]:
        return _call("keras.Sequential", [transforms_of(code)], {})
    kind = type(code)
    parameters = inspect.signature(kind.__init__).parameters
    settings = {name: getattr(code, name) for name in parameters if hasattr(code, name)} | _reported_settings(code)
    changed = {}
    for name, parameter in parameters.items():
        value = settings.get(name, parameter.default)
        if is_layer(code) and name.endswith("factor") and np.shape(value) == (2,) and not sum(value):
            value = value[1]  # RandomShear turns x into (-x, x), but refuses to be given that pair
        is_default = not isinstance(value, np.ndarray) and value == parameter.default
        if not is_default and name not in ("name", "data_format"):
            changed[name] = value
    library = kind.__module__.partition(".")[0]
    return _call(_PREFIXES.get(library, "") + kind.__name__, [], changed)


def _reported_settings(code: Any) -> dict[str, Any]:
    """Return settings as the constructor takes them. The attributes of the same names may have another form."""
    if name_of(code) == "Lambda":  # whose config has no code that could be shown
        functions = getattr(code, "custom_apply_fns", {})
        return {name: function for name, function in functions.items() if name_of(function) != "noop"}
    if name_of(code) == "Normalization" and code.built:  # it may have learned these
        return {"mean": np.ravel(code.mean), "variance": np.ravel(code.variance)}
    with suppress(AttributeError, NotImplementedError):
        return code.get_config() if is_layer(code) else code.get_transform_init_args()
    return {}


def _lambda_source(function: Any) -> str | None:
    """Find a lambda in its file or cell, by the position of its instructions."""
    with suppress(OSError, SyntaxError, ValueError):
        positions = [(line, column) for line, _, column, end_column in function.__code__.co_positions() if end_column]
        tree = ast.parse("".join(inspect.findsource(function)[0]))
        for node in reversed(list(ast.walk(tree))):  # the innermost first
            if isinstance(node, ast.Lambda):
                start = node.body.lineno, node.body.col_offset
                end = node.end_lineno, node.end_col_offset
                if start <= min(positions) and max(positions) < end:
                    return ast.unparse(node)
    return None
