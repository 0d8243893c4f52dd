"""Writing the Python that a panel shows."""

from collections.abc import Mapping
from typing import Any


def script(lines: list[str]) -> str:
    imports = ["import workbench as wb"]
    if any("aug." in line for line in lines):
        imports.append("from workbench import augment as aug")
    return "\n".join([*imports, "", *lines, ""])


def call(function: str, /, *arguments: str, **options: object) -> str:
    """Python for a call. `arguments` are source already; `options` are values."""
    return f"{function}({', '.join([*arguments, *(f'{name}={value!r}' for name, value in options.items())])})"


def changed_from(defaults: Mapping[str, object], options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are worth spelling out."""
    return {name: value for name, value in options.items() if value != defaults.get(name)}


def not_yet_run(lines: list[str]) -> list[str]:
    """To stand below the code that ran, when the controls have moved on."""
    return ["", "# With the settings as they are now:", *(f"# {line}" for line in "\n".join(lines).splitlines())]
