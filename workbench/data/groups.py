"""Groups: examples that belong in one split, such as one patient's images or one photo's altered copies.

They come from a column or feature such as `patient_id`. `path_groups` makes such columns of folders and file names.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from workbench.data.splits import UNSPLIT

Groups = list[str | None]  # one for each example
GroupColumn = str | int | Literal[False] | None  # False turns groups off, and None leaves them to be found

FOLDER = "folder"  # the `group_column` that stands for the folders inside the classes, or else around them
FILE_NAME = "file name"  # and the one that stands for a subject in the files' names
NAME_START = "start of file name"  # and the one for a code that several files' names begin with

PEOPLE = "patient|subject|subj|participant|speaker|writer|driver|donor|volunteer"
# These words may also name a property, as `case` does with the values "upper" and "lower".
THINGS = "person|user|case|study|lesion|slide|wsi|specimen|animal|mouse|rat|individual|video|clip|sequence"
_ID = "id|uid|uuid|instance uid|no|nr|number|num|name|code"
_KEY = "key|hash|idx|index|barcode|identifier|ref|file|filename|path|url"
# Titles are matched as lowercase words with spaces: `patient id`, `video`, `lesion hash`, `pid`.
_SUBJECT_COLUMN = re.compile(
    rf"(.* )?({PEOPLE}|{THINGS}|session|scene|series|group)s? ?({_ID})|(.* )?({PEOPLE}|video)"
    rf"|(.* )?({PEOPLE}|{THINGS}) ({_KEY})|(p|pt|pat) ?id|mrn"
)
# These describe a subject and do not identify it, as in `patient age`.
_ATTRIBUTE = (
    "age|sex|gender|race|ethnicity|weight|height|bmi|birth|birthdate|dob|year|month|day|date|time|timestamp|visit|site"
    "|country|city|zip|status|state|outcome|stage|grade|score|position|orientation|side|size|width|length|duration|fps"
    "|second|seconds|resolution|quality|count"
)
_OTHER_ID_COLUMN = re.compile(r"(.* )?(?P<word>\w+) (id|uid|uuid)")  # such as `plant id`
# A column such as `camera id` says how an image was taken, labelled or filed, and is not a subject.
_NO_SUBJECT = re.compile(
    "(sub|super)?(class|label|category|species|breed|type)|target|diagnosis|synset|color|view|pose|batch|fold|split"
    "|part|shard|set|dataset|source|licen[cs]e|annotator|rater|camera|cam|scanner|device|frame|slice|object|box"
)
# These hold groups only if their values look like IDs: `case`, `patient_token`.
_POSSIBLE_COLUMN = re.compile(
    rf"(image )?({THINGS}|session|scene|series|group)s?"
    rf"|({PEOPLE}|video) (?!({_ATTRIBUTE}|{_NO_SUBJECT.pattern})$)\w+"
)
_MISSING = {"", "-", "-1", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown"}
_LIKE_AN_ID = re.compile(r"(?!-?\d*\.\d*$).*\d.*")  # it has a digit, and is not a decimal such as 0.5


def in_several_splits(groups: Sequence[str | None], splits: NDArray[np.int8]) -> dict[str, list[int]]:
    """Return the positions of each group that is in more than one split."""
    members = defaultdict(list)
    for position, group in enumerate(groups):
        if group is not None:
            members[group].append(position)
    split_at = splits.tolist()
    return {
        group: positions
        for group, positions in members.items()
        if len({split_at[position] for position in positions} - {UNSPLIT}) > 1
    }


class Evidence(IntEnum):
    """How strongly a column's name and values suggest that it holds groups."""

    NONE = 0
    SHARED_START = 1  # of several files' names
    SOME_ID = 2  # such as `plant_id` or `site_id`
    SUBJECT = 3  # such as `patient_id` or `video`


_OF_PATHS = {FOLDER: Evidence.SUBJECT, FILE_NAME: Evidence.SUBJECT, NAME_START: Evidence.SHARED_START}


def may_name_groups(title: str) -> bool:
    """Tell from the name alone whether a column or feature is worth reading."""
    words = spaced(title)
    return bool(_SUBJECT_COLUMN.fullmatch(words) or _POSSIBLE_COLUMN.fullmatch(words)) or _is_other_id(words)


def is_about_no_subject(name: str) -> bool:
    """Tell whether a name says how an image was taken or filed, as `cam2` and `batch_3` do."""
    return any(map(_NO_SUBJECT.fullmatch, spaced(name).split()))


def as_group(cell: str | None) -> str | None:
    """Return None for the usual marks of a missing value, which would otherwise make one large group."""
    return None if cell is None or cell.casefold() in _MISSING else cell


def evidence(title: str, groups: Groups, classes: Sequence[object]) -> Evidence:
    """Judge a column by its name, its values and each example's class.

    file,label,patient_id
    1.png,benign,P07
    2.png,benign,P07
    """
    pairs = [(group, label) for group, label in zip(groups, classes, strict=True) if group is not None]
    values = {group for group, _ in pairs}
    words = spaced(title)
    if len(values) < 2:
        return Evidence.NONE
    if title in _OF_PATHS:
        return _OF_PATHS[title]
    follows_from_class = len(set(pairs)) == len({label for _, label in pairs})  # each class has just one value
    if follows_from_class and "patient" not in words:
        return Evidence.NONE
    if _SUBJECT_COLUMN.fullmatch(words):
        return Evidence.SUBJECT
    are_numbered = len(values) > 2 and all(map(_LIKE_AN_ID.fullmatch, values))
    if _POSSIBLE_COLUMN.fullmatch(words) and are_numbered:
        return Evidence.SUBJECT
    if _is_other_id(words) and len(values) < len(pairs):
        return Evidence.SOME_ID
    return Evidence.NONE


def best_columns(columns: Mapping[str, Groups], classes: Sequence[object]) -> list[str]:
    """Return the columns that most likely hold groups. If one contains the others, as patients do studies, only it."""
    scores = {title: evidence(title, groups, classes) for title, groups in columns.items()}
    best_score = max([Evidence.SHARED_START, *scores.values()])
    likely = [title for title, score in scores.items() if score == best_score]
    for title in likely:
        if all(contains(columns[title], columns[other]) for other in likely if other != title):
            return [title]
    return likely


def contains(outer: Groups, inner: Groups) -> bool:
    """Tell whether each inner group of several examples lies inside one outer group, as a study does in a patient."""
    outer_groups = defaultdict(list)
    for outer_group, inner_group in zip(outer, inner, strict=True):
        if inner_group is not None:
            outer_groups[inner_group].append(outer_group)
    shared = [groups for groups in outer_groups.values() if len(groups) > 1]
    return all(None not in groups and len(set(groups)) == 1 for groups in shared)


def _is_other_id(words: str) -> bool:
    match = _OTHER_ID_COLUMN.fullmatch(words)
    return match is not None and not _NO_SUBJECT.fullmatch(match["word"])


def spaced(name: str) -> str:
    """Spell `PatientID`, `image/patient-id` and `patient07` in lowercase words, with a space between them."""
    separated = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)", " ", name)
    return " ".join(re.findall(r"[^\W_]+", separated.lower()))
