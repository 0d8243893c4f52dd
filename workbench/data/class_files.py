"""Class names, as other people's files hold them."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench._util import documents, files
from workbench.data import label_map
from workbench.errors import WorkbenchError, brief, listed, warn

Names = list[str] | dict[int, str]  # with their labels, if a file gives both
ClassNames = Sequence[str] | files.PathLike  # the names, or a file that holds them

_NAMES_FILE = re.compile(r"(.*(labels?|classes|names|meta)\.txt|.*\.names|.*\.pbtxt)", re.IGNORECASE)
_NAMES_KEYS = ("names", "class_names", "classes", "labels", "id2label")
_COMMENT = re.compile(r"(#+|//+)(\s|$|[^\W\d])")
_TITLE = r'"?((class|label|category)(es|s)?([ _-]?(name|id|index)s?)?|categories|names?|id|index)"?'
_HEADER = re.compile(rf"[,;]?{_TITLE}(\s*[,;\t ]\s*{_TITLE})?|.*:", re.IGNORECASE)
_LONE_WORD = re.compile(r'"?[a-z]+"?', re.IGNORECASE)  # `label` may be a header or a class; `class_name` is no class
_NUMBERED = (
    re.compile(r'"?(?P<label>[0-9]{1,9})"?(?P<mark> *[:,;\t ]\s*)(?P<name>\S.*)'),
    re.compile(r'(?P<name>.*\S)(?P<mark> *[:,;\t]\s*)"?(?P<label>[0-9]{1,9})"?'),
)


def given_names(class_names: ClassNames) -> Names:
    """The user's `class_names`: a list, or numbers with names if a file gives both."""
    if files.is_path(class_names):
        names = read_names(files.existing_path(class_names))
    else:
        names = [str(name) for name in class_names]  # type: ignore[union-attr]
    counts = Counter(names.values() if isinstance(names, dict) else names)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise WorkbenchError(f"class_names has {listed(repeated)} more than once. Name each class once.")
    if not names:
        raise WorkbenchError(f"class_names ({brief(class_names)}) is empty. Name the classes, or leave it out.")
    return names


def read_names(path: Path) -> Names:
    doubts: list[str] = []
    names = parse_names(files.read_text(path), path, doubts)
    for doubt in doubts:
        warn(doubt)
    return names


def parse_names(text: str, path: object, doubts: list[str], *, is_bare: bool = False) -> Names:
    """A name to a line, with or without its number; a JSON list or object; or a .pbtxt label map.

    A header that could as well be a class is told in `doubts`. A file that `is_bare` has no header and no numbers.
    """
    if str(path).lower().endswith(".pbtxt") or re.search(r"^\s*item\s*:?\s*[{<\[]", text, re.MULTILINE):
        return label_map.parse(text, path)
    if re.match(r"""\s*(\{|\[\s*["'\d\]])""", text) and text.rstrip().endswith(("]", "}")):
        return names_in(documents.parse_data(text, path), path)
    lines = [" ".join(line.split()) if "\t" not in line else line.strip() for line in text.split("\n")]
    lines = [line.rstrip(",;") for line in lines if line.strip(",;\t")]
    lines = [line for line in lines if not _COMMENT.match(line)] or lines
    if is_bare:
        return list(map(_unquoted, lines))
    if len(lines) > 1 and (_HEADER.fullmatch(lines[0]) or (not _numbered(lines) and _numbered(lines[1:], 2))):
        if _LONE_WORD.fullmatch(lines[0]) and not _numbered(lines[1:]):
            doubts.append(
                f"The first line of {path}, {brief(lines[0])}, is taken for a header. If it is a class, every name is "
                "one place off: put each class's number before its name. If not, remove it."
            )
        lines = lines[1:]
    return _numbered(lines) or list(map(_unquoted, lines))


def names_in(data: object, path: object) -> Names:
    """The names in parsed JSON or YAML: a list, numbers with names either way round, or one of these under a key."""
    if isinstance(data, dict) and (keys := [key for key in _NAMES_KEYS if isinstance(data.get(key), list | dict)]):
        data = data[keys[0]]
    if isinstance(data, list) and all(isinstance(name, str | int | float) for name in data):
        return list(map(str, data))
    if isinstance(data, dict):
        # Keras's ImageNet index gives an ID and then a name.
        pairs = [(key, name[-1] if isinstance(name, list) and name else name) for key, name in data.items()]
        for options in (pairs, [pair[::-1] for pair in pairs]):
            is_plain = all(isinstance(one, str | int) for pair in options for one in pair)
            is_numbered = is_plain and all(re.fullmatch("[0-9]{1,9}", str(label)) for label, _ in options)
            if is_numbered and len(names := {int(label): str(name) for label, name in options}) == len(options):
                return names
    raise WorkbenchError(f"{path} holds no list of class names. Write one name on each line.")


def as_list(names: Names) -> list[str]:
    return [names[label] for label in sorted(names)] if isinstance(names, dict) else names


def is_names_file(name: str) -> bool:
    return _NAMES_FILE.fullmatch(name) is not None and not files.is_litter(name)


def names_beside(folder: Path, label_key: str, problems: list[str]) -> list[tuple[str, Names]]:
    """Class names in the files of a folder, each with its file's name, likeliest first."""
    found: list[tuple[str, Names]] = []
    with suppress(OSError, WorkbenchError, ValueError, RecursionError):
        if names := _tfds_names(json.loads(files.read_text(folder / "features.json")), label_key.split("/")[-1]):
            found.append(("features.json", names))
    own, present = re.sub("[/.]", "-", label_key) + "-labels-txt", []
    with suppress(WorkbenchError):
        present = files.names_in(folder)
    for name in sorted(filter(is_names_file, present), key=lambda name: (name.replace(".", "-") != own, name)):
        # TensorFlow Datasets writes one such file for each label feature.
        if not name.endswith(".labels.txt") or name.replace(".", "-") == own:
            try:
                found.append((name, read_names(folder / name)))
            except WorkbenchError as error:
                problems.append(f"No class names are taken from {name}. {error}")
    return found


def _numbered(lines: list[str], least: int = 1) -> dict[int, str]:
    """Empty unless every line gives a number and a name."""
    for pattern in _NUMBERED:
        matches = [match for line in lines if (match := pattern.fullmatch(line))]
        names = {int(match["label"]): _unquoted(match["name"]) for match in matches}
        if len(names) == len(lines) >= least:
            # "10 cents" and "20 cents" are names; with a mere space, the numbers must count from 0 or 1.
            counts_up = max(names) - min(names) == len(lines) - 1 and min(names) <= 1
            if counts_up or all(match["mark"].strip(" ") for match in matches):
                return names
    return {}


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if len(name) > 2 and name[0] == name[-1] == '"' else name


def _tfds_names(node: Any, key: str) -> list[str]:
    """The names that older versions of TensorFlow Datasets keep inside features.json."""
    if not isinstance(node, dict):
        return []
    feature = node.get(key)
    for inner in feature.values() if isinstance(feature, dict) else ():
        if isinstance(inner, dict) and isinstance(inner.get("names"), list):
            return [str(name) for name in inner["names"]]
    return next(filter(None, (_tfds_names(child, key) for child in node.values())), [])
