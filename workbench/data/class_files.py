"""Class names, as other people's files hold them."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Any

from workbench._util import documents, files
from workbench._util.text import read_text
from workbench.data import label_map
from workbench.data.class_map import normalized
from workbench.errors import WorkbenchError, brief, listed, warn

Names = list[str] | dict[int, str]  # with their labels, if a file gives both
# The names in order, names with their labels either way round, or a file that holds them.
ClassNames = Sequence[str] | Mapping[str, int] | Mapping[int, str] | files.PathLike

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


class NumberedByUser(dict[int, str]):
    """Names from a mapping that the user wrote. Unlike a file's numbers, these are never shifted to count from 0."""


def given_names(class_names: ClassNames, guesses: list[str] | None = None) -> Names:
    """Return the user's `class_names`, normalized: a list, or names by label if a mapping or a file gives both."""
    names: Names
    if files.is_path(class_names):
        names = read_names(files.existing_path(class_names), guesses)
    elif isinstance(class_names, Mapping):
        names = NumberedByUser(_normalized(_by_label(class_names.items())))  # type: ignore[arg-type]
        if len(names) != len(class_names):
            raise WorkbenchError(
                f"class_names is {brief(class_names)}, but a mapping must give each class a whole number of its own, "
                'as {"cat": 0, "dog": 1} and {0: "cat", 1: "dog"} do.',
                setting="class_names",
            )
    elif isinstance(class_names, set | frozenset):
        raise WorkbenchError(
            "class_names is a set, which has no order, so the labels would differ from run to run. Give a list, such "
            "as sorted(names).",
            setting="class_names",
        )
    elif isinstance(class_names, Iterable):
        names = [normalized(_as_name(name)) for name in class_names]
    else:
        raise WorkbenchError(
            f"class_names is {brief(class_names)}, but it must be a list of names, a mapping or a file.",
            setting="class_names",
        )
    counts = Counter(names.values() if isinstance(names, dict) else names)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise WorkbenchError(f"class_names has {listed(repeated)} more than once. Name each class once.")
    if not names:
        raise WorkbenchError(f"class_names ({brief(class_names)}) is empty. Name the classes, or leave it out.")
    return names


def read_names(path: Path, guesses: list[str] | None = None) -> Names:
    """Read a file of names. A guess at its encoding is added to `guesses`, or else is a warning."""
    doubts: list[str] = []
    names = parse_names(read_text(path, doubts if guesses is None else guesses), path, doubts)
    for doubt in doubts:
        warn(doubt)
    return names


def parse_names(text: str, path: object, doubts: list[str], *, is_bare: bool = False) -> Names:
    """A name to a line, with or without its number; a JSON list or object; or a .pbtxt label map.

    A header that could as well be a class is told in `doubts`. A file that `is_bare` has no header and no numbers.
    """
    return _normalized(_parse(text, path, doubts, is_bare))


def _parse(text: str, path: object, doubts: list[str], is_bare: bool) -> Names:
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
        return [normalized(str(name)) for name in data]
    if isinstance(data, dict):
        # Keras's ImageNet index gives an ID and then a name.
        pairs = [(key, name[-1] if isinstance(name, list) and name else name) for key, name in data.items()]
        names = _by_label(pairs)
        if len(names) == len(pairs):
            return _normalized(names)
    raise WorkbenchError(f"{path} holds no list of class names. Write one name on each line.")


def as_list(names: Names) -> list[str]:
    return [names[label] for label in sorted(names)] if isinstance(names, dict) else names


def is_names_file(name: str) -> bool:
    return _NAMES_FILE.fullmatch(name) is not None and not files.is_litter(name)


def names_beside(
    folder: Path, label_key: str, problems: list[str], guesses: list[str] | None = None
) -> list[tuple[str, Names]]:
    """Class names in the files of a folder, each with its file's name, likeliest first."""
    found: list[tuple[str, Names]] = []
    with suppress(OSError, WorkbenchError, ValueError, RecursionError):
        if names := _tfds_names(json.loads(read_text(folder / "features.json")), label_key.split("/")[-1]):
            found.append(("features.json", names))
    own, present = re.sub("[/.]", "-", label_key) + "-labels-txt", []
    with suppress(WorkbenchError):
        present = files.names_in(folder)
    for name in sorted(filter(is_names_file, present), key=lambda name: (name.replace(".", "-") != own, name)):
        # TensorFlow Datasets writes one such file for each label feature.
        if not name.endswith(".labels.txt") or name.replace(".", "-") == own:
            try:
                found.append((name, read_names(folder / name, guesses)))
            except WorkbenchError as error:
                problems.append(f"No class names are taken from {name}. {error}")
    return found


def _by_label(pairs: Iterable[tuple[Any, Any]]) -> dict[int, str]:
    """Read pairs of a label and a name, in either order. The result is empty unless one side is all numbers.

    A number is likelier to be the label than a text of digits is, so `{"10": 0, "20": 1}` has the classes 10 and 20.
    """
    pairs = list(pairs)
    if not all(isinstance(side, str | bytes | Integral) for pair in pairs for side in pair):
        return {}
    readings = [pairs, [pair[::-1] for pair in pairs]]
    readings.sort(key=lambda reading: not all(isinstance(label, Integral) for label, _ in reading))
    for reading in readings:
        if all(re.fullmatch("[0-9]{1,9}", str(label)) for label, _ in reading):
            return {int(label): _as_name(name) for label, name in reading}
    return {}


def _as_name(name: object) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else str(name)


def _normalized(names: Names) -> Names:
    if isinstance(names, dict):
        return {label: normalized(name) for label, name in names.items()}
    return [normalized(name) for name in names]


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
