"""Class names, as other people's files hold them."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from workbench._util import files
from workbench.errors import WorkbenchError, brief, listed

Names = list[str] | dict[int, str]  # with their labels, if a file gives both
ClassNames = Sequence[str] | files.PathLike  # the names, or a file that holds them

_NAMES_FILE = re.compile(r"(.*(labels?|classes|names|meta)\.txt|.*\.names|.*\.pbtxt)", re.IGNORECASE)


def given_names(class_names: ClassNames) -> Names:
    """The user's `class_names`: a list, or numbers with names if a file gives both."""
    if isinstance(class_names, str | PathLike):
        names = read_names(files.existing_path(class_names))
    else:
        names = [str(name) for name in class_names]
    counts = Counter(names.values() if isinstance(names, dict) else names)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise WorkbenchError(f"class_names has {listed(repeated)} more than once. Name each class once.")
    if not names:
        raise WorkbenchError(f"class_names ({brief(class_names)}) is empty. Name the classes, or leave it out.")
    return names


def read_names(path: Path) -> Names:
    """Read a name to a line, `3:name` lines, or a .pbtxt label map."""
    text = files.read_text(path)
    if re.search(r"^\s*item\s*:?\s*\{", text, re.MULTILINE):
        return _label_map(text)
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    pairs = [match for line in lines if (match := re.fullmatch(r"([0-9]{1,9})\s*[:,;\t ]\s*(\S.*)", line))]
    numbered = {int(match[1]): match[2] for match in pairs}
    # "10 cents" and "20 cents" are names; with a mere space, the numbers must count from 0 or 1.
    counts_up = numbered and max(numbered) - min(numbered) == len(lines) - 1 and min(numbered) <= 1
    is_marked = all(re.match(r"\d+\s*[:\t]", line) for line in lines)
    return numbered if len(numbered) == len(lines) and (counts_up or is_marked) else lines


def as_list(names: Names) -> list[str]:
    return [names[label] for label in sorted(names)] if isinstance(names, dict) else names


def names_beside(folder: Path, label_key: str) -> list[tuple[str, Names]]:
    """Class names in the files of a folder, each with its file's name, likeliest first."""
    found: list[tuple[str, Names]] = []
    with suppress(OSError, WorkbenchError, ValueError, RecursionError):
        if names := _tfds_names(json.loads(files.read_text(folder / "features.json")), label_key.split("/")[-1]):
            found.append(("features.json", names))
    own = re.sub("[/.]", "-", label_key) + "-labels-txt"
    with suppress(OSError):
        for path in sorted(folder.iterdir(), key=lambda path: (path.name.replace(".", "-") != own, path.name)):
            # TensorFlow Datasets writes one such file for each label feature.
            of_another = path.name.endswith(".labels.txt") and path.name.replace(".", "-") != own
            if _NAMES_FILE.fullmatch(path.name) and not files.is_litter(path.name) and not of_another:
                with suppress(WorkbenchError):
                    found.append((path.name, read_names(path)))
    return found


def _label_map(text: str) -> dict[int, str]:
    names = {}
    text = re.sub(r"^\s*#.*", "", text, flags=re.MULTILINE)
    for item in re.split(r"\bitem\s*:?\s*\{", text)[1:]:
        number = re.search(r"\bid\s*:\s*([0-9]{1,9})", item)
        quoted = (re.search(rf"""\b{key}\s*:\s*(["'])((?:\\.|.)*?)\1""", item) for key in ("display_name", "name"))
        if number and (name := next(filter(None, quoted), None)):
            names[int(number[1])] = re.sub(r"""\\(["'\\])""", r"\1", name[2])
    return names


def _tfds_names(node: Any, key: str) -> list[str]:
    """The names that older versions of TensorFlow Datasets keep inside features.json."""
    if not isinstance(node, dict):
        return []
    feature = node.get(key)
    for inner in feature.values() if isinstance(feature, dict) else ():
        if isinstance(inner, dict) and isinstance(inner.get("names"), list):
            return [str(name) for name in inner["names"]]
    return next(filter(None, (_tfds_names(child, key) for child in node.values())), [])
