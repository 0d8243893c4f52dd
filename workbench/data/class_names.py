"""Class names, as users give them and as other people's files hold them."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from workbench._util import documents, files
from workbench._util.documents import message_class
from workbench._util.text import read_text
from workbench.data.classes import Label, normalized
from workbench.errors import WorkbenchError, brief, listed, warn
from workbench.image.codec import SUFFIXES

Names = list[str] | dict[int, str]  # with their labels, if a file gives both
# The names in order, names with their labels either way round, or a file that holds them.
ClassNames = Sequence[str] | Mapping[str, int] | Mapping[int, str] | files.PathLike

_NAMES_FILE = re.compile(r"(.*(labels?|classes|names|meta)\.txt|.*\.names|.*\.pbtxt)", re.IGNORECASE)
_IMAGE_FILE = re.compile(rf"\w({'|'.join(map(re.escape, SUFFIXES))})\b", re.IGNORECASE)
_NAMES_KEYS = ("names", "class_names", "classes", "labels", "id2label")
_LABEL_MAP_ITEM = re.compile(r"^\s*item\s*:?\s*[{<\[]", re.MULTILINE)
_JSON_START = re.compile(r"""\s*(\{|\[\s*["'\d\]])""")
_COMMENT = re.compile(r"(#+|//+)(\s|$|[^\W\d])")  # `# note` and `//note` are comments, but `#1` is a name
# A header has one or two titles, such as `class_id,name`, or ends in a colon.
_TITLE = r'"?((class|label|category)(es|s)?([ _-]?(name|id|index)s?)?|categories|names?|id|index)"?'
_HEADER = re.compile(rf"[,;]?{_TITLE}(\s*[,;\t ]\s*{_TITLE})?|.*:", re.IGNORECASE)
_LONE_WORD = re.compile(r'"?[a-z]+"?', re.IGNORECASE)  # such as `label`, which may be a header or a class
# A line has its number first, as in `0: cat`, or last, as in `cat,0`.
_NUMBERED = (
    re.compile(r'"?(?P<label>[0-9]{1,9})"?(?P<mark> *[:,;\t ]\s*)(?P<name>\S.*)'),
    re.compile(r'(?P<name>.*\S)(?P<mark> *[:,;\t]\s*)"?(?P<label>[0-9]{1,9})"?'),
)
# The TensorFlow Object Detection API's .pbtxt files.
_LabelMap = message_class(
    """
    name: "label_map.proto" syntax: "proto2"
    enum_type { name: "Frequency"
      value { name: "UNSPECIFIED" number: 0 } value { name: "FREQUENT" number: 1 }
      value { name: "COMMON" number: 2 } value { name: "RARE" number: 3 } }
    message_type { name: "Keypoint"
      field { name: "id" number: 1 type: TYPE_INT32 }
      field { name: "label" number: 2 type: TYPE_STRING } }
    message_type { name: "Item"
      field { name: "name" number: 1 type: TYPE_STRING }
      field { name: "id" number: 2 type: TYPE_INT32 }
      field { name: "display_name" number: 3 type: TYPE_STRING }
      field { name: "keypoints" number: 4 label: LABEL_REPEATED type_name: "Keypoint" }
      field { name: "ancestor_ids" number: 5 label: LABEL_REPEATED type: TYPE_INT32 }
      field { name: "descendant_ids" number: 6 label: LABEL_REPEATED type: TYPE_INT32 }
      field { name: "frequency" number: 7 type_name: "Frequency" }
      field { name: "instance_count" number: 8 type: TYPE_INT32 } }
    message_type { name: "LabelMap" field { name: "item" number: 1 label: LABEL_REPEATED type_name: "Item" } }
    """,
    "LabelMap",
)


class NumberedByUser(dict[int, str]):
    """Names from a mapping that the user wrote. Unlike a file's numbers, these are never shifted to count from 0."""


def given_names(class_names: ClassNames, guesses: list[str] | None = None) -> Names:
    """Return the user's `class_names`, normalized: a list, or names by label if a mapping or a file gives both."""
    names: Names
    if files.is_path(class_names):
        names = read_names(files.existing_path(class_names), guesses)
    elif isinstance(class_names, Mapping):
        names = NumberedByUser(_by_label(list(class_names.items())))
        if len(names) != len(class_names):
            raise WorkbenchError(
                f"class_names is {brief(class_names)}, but a mapping must give each class a different whole number, "
                'as in {"cat": 0, "dog": 1} or {0: "cat", 1: "dog"}.',
                setting="class_names",
            )
    elif isinstance(class_names, set | frozenset):
        raise WorkbenchError(
            "class_names is a set, which has no order, so the labels would differ from run to run. Give a list, such "
            "as sorted(names).",
            setting="class_names",
        )
    elif isinstance(class_names, Iterable):
        names = list(map(_as_name, class_names))
    else:
        raise WorkbenchError(
            f"class_names is {brief(class_names)}, but it must be a list of names, a mapping or a file.",
            setting="class_names",
        )
    counts = Counter(names.values() if isinstance(names, dict) else names)
    repeated = [name for name, count in counts.items() if count > 1]
    if repeated:
        raise WorkbenchError(f"class_names has {listed(repeated)} more than once. Name each class once.")
    if not names:
        raise WorkbenchError(f"class_names ({brief(class_names)}) is empty. Name the classes, or leave it out.")
    return names


def numbered(names: Names, labels: Iterable[Label]) -> dict[int, str] | None:
    """Give each name its label, counting from 0 or else from 1. Return None if the names do not cover these labels."""
    present = set(labels)
    numberings = [names] if isinstance(names, dict) else [dict(enumerate(names)), dict(enumerate(names, 1))]
    for numbering in numberings:
        if numbering and present <= numbering.keys():
            return dict(sorted(numbering.items()))
    return None


def as_list(names: Names) -> list[str]:
    return [names[label] for label in sorted(names)] if isinstance(names, dict) else names


def read_names(path: Path, guesses: list[str] | None) -> Names:
    """Read a file of names. A guess at its encoding is added to `guesses`, or else is a warning."""
    doubts: list[str] = []
    names = parse_names(read_text(path, doubts if guesses is None else guesses), path, doubts)
    for doubt in doubts:
        warn(doubt)
    return names


def parse_names(text: str, path: object, doubts: list[str], *, is_bare: bool = False) -> Names:
    """Read a name on each line, with or without its number; a JSON list or object; or a .pbtxt label map.

    A header that could as well be a class is reported in `doubts`. A file that `is_bare` has no header and no numbers.
    """
    text = normalized(text)
    if str(path).lower().endswith(".pbtxt") or _LABEL_MAP_ITEM.search(text):
        return _parse_label_map(text, path)
    if _JSON_START.match(text) and text.rstrip().endswith(("]", "}")):
        return names_in(documents.parse_data(text, path), path)
    lines = _lines_of(text)
    if is_bare:
        return list(map(_unquoted, lines))
    if _has_header(lines):
        header = lines.pop(0)
        if _LONE_WORD.fullmatch(header) and not _numbered_lines(lines):
            doubts.append(
                f"The first line of {path}, {brief(header)}, is read as a header. If it is a class, every name is "
                "off by one: put each class's number before its name. If not, remove it."
            )
    return _numbered_lines(lines) or list(map(_unquoted, lines))


def names_in(data: object, path: object) -> Names:
    """Find the names in JSON or YAML: a list, numbers with names either way round, or one of these under a key."""
    if isinstance(data, dict):
        data = next((data[key] for key in _NAMES_KEYS if isinstance(data.get(key), list | dict)), data)
    if isinstance(data, list) and all(isinstance(name, str | int | float) for name in data):
        return list(map(_as_name, data))
    if isinstance(data, dict):
        # Keras's ImageNet index gives an ID and then a name.
        pairs = [(key, name[-1] if isinstance(name, list) and name else name) for key, name in data.items()]
        names = _by_label(pairs)
        if len(names) == len(pairs):
            return names
    raise WorkbenchError(f"{path} holds no list of class names. Write one name on each line.")


def is_names_file(name: str) -> bool:
    return _NAMES_FILE.fullmatch(name) is not None and not files.is_litter(name)


def names_beside(
    folder: Path,
    label_key: str,
    problems: list[str],
    guesses: list[str] | None = None,
    is_wanted: Callable[[str], bool] = is_names_file,
) -> list[tuple[str, Names]]:
    """Read the files of class names in a folder, and return each with its name, the likeliest first."""
    candidates: list[tuple[str, Names]] = []
    with suppress(OSError, WorkbenchError, ValueError, RecursionError):
        names = _tfds_names(json.loads(read_text(folder / "features.json")), label_key.split("/")[-1])
        if names:
            candidates.append(("features.json", names))
    present = []
    with suppress(WorkbenchError):
        present = sorted(filter(is_wanted, files.names_in(folder)))
    # TensorFlow Datasets writes a file for each label feature, and only this label's counts.
    tfds_name = re.sub("[/.]", "-", label_key) + "-labels-txt"
    for_this_label = [name for name in present if name.replace(".", "-") == tfds_name]
    for_any_label = [name for name in present if not name.endswith(".labels.txt")]
    for name in dict.fromkeys(for_this_label + for_any_label):
        try:
            file_names = read_names(folder / name, guesses)
            if any(map(_IMAGE_FILE.search, as_list(file_names))):
                raise WorkbenchError("It lists images.")
            candidates.append((name, file_names))
        except WorkbenchError as error:
            problems.append(f"No class names are taken from {name}. {error}")
    return candidates


def label_map_text(names: Sequence[str]) -> str:
    """Write a .pbtxt label map. Its ids count from 1, since the Object Detection API keeps 0 for the background."""
    items = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
    return str(text_format.MessageToString(_LabelMap(item=items), as_utf8=True))


def _lines_of(text: str) -> list[str]:
    """Return the lines without stray spaces and separators. Comments are left out, unless there is nothing else."""
    lines = [line.strip() if "\t" in line else " ".join(line.split()) for line in text.split("\n")]
    lines = [line.rstrip(",;") for line in lines if line.strip(",;\t")]
    return [line for line in lines if not _COMMENT.match(line)] or lines


def _has_header(lines: list[str]) -> bool:
    """Tell whether the first line is a usual title, or is the only one of three or more that has no number."""
    if len(lines) < 2:
        return False
    is_odd_one_out = len(_numbered_lines(lines[1:])) > 1 and not _numbered_lines(lines)
    return is_odd_one_out or _HEADER.fullmatch(lines[0]) is not None


def _by_label(pairs: list[tuple[Any, Any]]) -> dict[int, str]:
    """Read pairs of a label and a name, in either order. The result is empty unless one side is all numbers.

    If both sides are digits, the integers are the labels. So `{"10": 0, "20": 1}` has classes named 10 and 20.
    """
    if not all(isinstance(side, str | bytes | Integral) for pair in pairs for side in pair):
        return {}
    swapped = [pair[::-1] for pair in pairs]
    for kind in (Integral, object):
        for reading in (pairs, swapped):
            if all(isinstance(label, kind) and re.fullmatch("[0-9]{1,9}", str(label)) for label, _ in reading):
                return {int(label): _as_name(name) for label, name in reading}
    return {}


def _as_name(name: object) -> str:
    return normalized(name.decode(errors="replace") if isinstance(name, bytes) else str(name))


def _numbered_lines(lines: list[str]) -> dict[int, str]:
    """Read lines such as `0: cat` or `cat,0`. The result is empty unless every line has a number and a name."""
    for pattern in _NUMBERED:
        matches = list(filter(None, map(pattern.fullmatch, lines)))
        names = {int(match["label"]): _unquoted(match["name"]) for match in matches}
        if names and len(names) == len(lines):
            # "10 cents" and "20 cents" are names; with a mere space, the numbers must count from 0 or 1.
            counts_up = max(names) - min(names) == len(lines) - 1 and min(names) <= 1
            if counts_up or all(match["mark"].strip(" ") for match in matches):
                return names
    return {}


def _unquoted(name: str) -> str:
    match = re.fullmatch('"(.+)"', name)
    return match[1].replace('""', '"') if match else name


def _tfds_names(node: Any, key: str) -> list[str]:
    """Find the names that older versions of TensorFlow Datasets keep inside features.json, at any depth.

    {"features": {"label": {"content": {"names": ["cat", "dog"]}}}}
    """
    if not isinstance(node, dict):
        return []
    if isinstance(node.get(key), dict):
        for inner in node[key].values():
            if isinstance(inner, dict) and isinstance(inner.get("names"), list):
                return list(map(str, inner["names"]))
    for child in node.values():
        names = _tfds_names(child, key)
        if names:
            return names
    return []


def _parse_label_map(text: str, path: object) -> dict[int, str]:
    """Return each id's display name, or else its name."""
    try:
        items = text_format.Parse(text, _LabelMap()).item
    except (text_format.ParseError, RecursionError) as error:
        raise WorkbenchError(f"{path} is not a valid label map: at {error!s:.300} Fix that line.") from error
    for number, item in enumerate(items, 1):
        if not item.HasField("id") or not (item.display_name or item.name):
            raise WorkbenchError(f"Item {number} of {path} lacks its id or its name. Give each item both.")
    repeated = [label for label, count in Counter(item.id for item in items).items() if count > 1]
    if repeated:
        raise WorkbenchError(f"{path} gives the id {listed(repeated)} to more than one item. Give each its own.")
    return {item.id: normalized(item.display_name or item.name) for item in items}
