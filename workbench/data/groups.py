"""Groups: examples that belong in one split, such as one patient's images or one photo's altered copies.

They come from a column or feature such as `patient_id`, a folder such as `benign/patient_001`, or a file's name.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from workbench.data.splits import UNSPLIT, split_of, without_split

Groups = list[str | None]  # one for each example
GroupColumn = str | int | Literal[False] | None  # False turns groups off, and None leaves them to be found

FOLDER = "folder"  # the `group_column` that stands for the folders inside the classes, or else around them
FILE_NAME = "file name"  # and the one that stands for a subject in the files' names

_PEOPLE = "patient|subject|subj|participant|speaker|writer|driver|donor|volunteer"
# These words may also name a property, as `case` does with the values "upper" and "lower".
_THINGS = "person|user|case|study|lesion|slide|wsi|specimen|animal|mouse|rat|individual|video|clip|sequence"
_ID = "id|uid|uuid|instance uid|no|nr|number|num|name|code"
_KEY = "key|hash|idx|index|barcode|identifier|ref|file|filename|path|url"
# Titles are matched as lowercase words with spaces: `patient id`, `video`, `lesion hash`, `pid`.
_SUBJECT_COLUMN = re.compile(
    rf"(.* )?({_PEOPLE}|{_THINGS}|session|scene|series|group)s? ?({_ID})|(.* )?({_PEOPLE}|video)"
    rf"|(.* )?({_PEOPLE}|{_THINGS}) ({_KEY})|(p|pt|pat) ?id|mrn"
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
    rf"(image )?({_THINGS}|session|scene|series|group)s?"
    rf"|({_PEOPLE}|video) (?!({_ATTRIBUTE}|{_NO_SUBJECT.pattern})$)\w+"
)
_MISSING = {"", "-", "-1", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown"}
_LIKE_AN_ID = re.compile(r"(?!-?\d*\.\d*$).*\d.*")  # it has a digit, and is not a decimal such as 0.5

# People come first, so that the patient is found in `study_1/patient_001` too. Each pattern has the number of folders
# that must match it: `s1` and `s2` alone may be anything.
_SUBJECT_FOLDERS = (
    (re.compile(rf"(patient|subject) .+|({_PEOPLE}) [a-z]{{1,2}}|\d+ ({_PEOPLE})|[ps] 0\d+"
                rf"|(.* )?({_PEOPLE}|person|sub|pat|pt|pid) (id )?\d.*"), 2),
    (re.compile(rf"({_THINGS}|vid|seq) (id )?\d.*"), 2),
    (re.compile(r"(p|s|id) \d+"), 3),
)  # fmt: skip
_SUBJECT_FILE = re.compile(rf"(?<![a-z\d])(?P<word>{_PEOPLE}|{_THINGS}|sub)[ _-]?(id[ _-]?)?\d+", re.IGNORECASE)
# These match the start of a name, which says what the image was made from.
_VIDEO_FILE = re.compile(r".+?[._](mp4|avi|mov|mkv|webm)(?=[ ._-]\D*\d)", re.IGNORECASE)  # walk.mp4_0012
_SOURCE_FILE = re.compile(
    r".*?\d(?=(\D*[\W_])?(frame|slice|tile|patch|crop)[ _-]?\d)"  # scan_003_slice_41
    r"|.*?\d(?=[\W_](aug|augmented|[hv]?flip|flipped|mirror|mirrored|rot|rotated?)(?![a-z]))"  # IMG_0001_flipped
    r"|.+?(?=[\W_]frame[ _-]?\d)",  # alice_frame_0030
    re.IGNORECASE,
)
_BARE_FRAME = re.compile(r"(frame|slice)[ _-]?\d+\.", re.IGNORECASE)  # its folder is its source
_MOST_KINDS = 4  # with no more sources than this, they may be kinds of images
_ROBOFLOW = re.compile(r"(?:.*/)??(?:([^/]+)/)?([^/]+)\.rf\.[0-9A-Za-z]{16,}\.\w+")


def group_of_file(filename: str | None) -> str | None:
    """Find the photo in Roboflow's name for an altered copy, `PHOTO.rf.HASH.jpg`. Two classes may share a PHOTO."""
    if not filename or ".rf." not in filename:
        return None
    match = _ROBOFLOW.fullmatch(filename)
    if not match:
        return None
    folder, photo = match.groups()
    is_class_folder = folder not in (None, "images") and not split_of(folder)
    return f"{folder}/{photo}" if is_class_folder else photo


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
    SOME_ID = 1  # such as `plant_id` or `site_id`
    SUBJECT = 2  # such as `patient_id` or `video`


def may_name_groups(title: str) -> bool:
    """Tell from the name alone whether a column or feature is worth reading."""
    words = _spaced(title)
    return bool(_SUBJECT_COLUMN.fullmatch(words) or _POSSIBLE_COLUMN.fullmatch(words)) or _is_other_id(words)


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
    words = _spaced(title)
    if len(values) < 2:
        return Evidence.NONE
    is_from_paths = title in (FOLDER, FILE_NAME)
    follows_from_class = len(set(pairs)) == len({label for _, label in pairs})  # each class has just one value
    if follows_from_class and not is_from_paths and "patient" not in words:
        return Evidence.NONE
    if is_from_paths or _SUBJECT_COLUMN.fullmatch(words):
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
    best_score = max([Evidence.SOME_ID, *scores.values()])
    likely = [title for title, score in scores.items() if score == best_score]
    for title in likely:
        if all(_contains(columns[title], columns[other]) for other in likely if other != title):
            return [title]
    return likely


def subject_names(folders: Iterable[str]) -> set[str]:
    """Return the folder names that stand for one subject each, such as `patient_001`, `sub-07` or `video3`."""
    spaced = {folder: _spaced(folder) for folder in folders}
    for pattern, least in _SUBJECT_FOLDERS:
        # `S10` does not match by itself, but it counts beside `S09`.
        forms = {_without_digits(folder) for folder, words in spaced.items() if pattern.fullmatch(words)}
        subjects = {folder for folder in spaced if _without_digits(folder) in forms}
        if len(subjects) >= least:
            return subjects
    return set()


def folder_groups(filenames: Sequence[str | None], class_names: Iterable[str], *, any_name: bool = False) -> Groups:
    """Return each file's folder that is named like a subject, such as `patient_001`.

    If no folder is named so and `any_name` is set, return the folder just inside each file's class folder, or else
    the one around it.
    """
    folders = [(filename or "").rpartition("/")[0] for filename in filenames]
    parts = {folder: folder.split("/") for folder in set(folders) if folder}
    classes = set(class_names)
    subjects = subject_names({name for names in parts.values() for name in names} - classes)
    group_of: dict[str, str | None] = {}
    for folder, names in parts.items():
        if subjects or not any_name:
            group_of[folder] = next((name for name in names if name in subjects), None)
        else:
            group_of[folder] = _beside_class(names, classes)
    return [group_of.get(folder) for folder in folders]


def may_show_group(filename: str) -> bool:
    """Tell whether a path has a folder or a subject in it. If a sample has neither, the rest need not be read."""
    has_folder = "/" in filename or "\\" in filename
    return has_folder or bool(
        _SUBJECT_FILE.search(filename) or _VIDEO_FILE.match(filename) or _SOURCE_FILE.match(filename)
    )


def path_groups(filenames: Sequence[str | None], class_names: Sequence[str]) -> dict[str, Groups]:
    """Return the groups that the folders and the file names show, each under its title."""
    columns = {FOLDER: folder_groups(filenames, class_names), FILE_NAME: filename_groups(filenames, class_names)}
    return {title: groups for title, groups in columns.items() if any(groups)}


def filename_groups(filenames: Sequence[str | None], class_names: Iterable[str]) -> Groups:
    """Return the subject, video or source image that each file's name has in it, if one of those has several files.

    benign/patient_3_12.png
    benign/walk.mp4_0013.png
    benign/scan_004_slice_14.png
    """
    classes = set(class_names)
    paths = [filename or "" for filename in filenames]
    subjects = _subjects_in(paths, classes)
    sources = _sources_in(paths, len(classes))
    groups = [subject or source for subject, source in zip(subjects, sources, strict=True)]
    named = list(filter(None, groups))
    return _apart_if_renumbered(paths, groups) if len(set(named)) < len(named) else [None] * len(groups)


def _subjects_in(paths: list[str], classes: set[str]) -> Groups:
    """Find names such as `patient_3` and `walk.mp4`. A name that only repeats its file's class is no subject."""
    class_words = {word.removesuffix("s") for name in classes for word in _spaced(name).split()}
    subjects: Groups = []
    for path in paths:
        name = posixpath.basename(path)
        match = _SUBJECT_FILE.search(name)
        if not match or match["word"].lower() in class_words:
            match = _VIDEO_FILE.match(name)
        subjects.append(match[0] if match else None)
    folders = (posixpath.basename(posixpath.dirname(path)) for path in paths)
    pairs = {(folder, subject) for folder, subject in zip(folders, subjects, strict=True) if subject}
    people = {folder for folder, subject in pairs if re.match("(?i)subj|person|user", subject)}
    are_the_classes = people == classes and len(pairs) == len(classes)  # as `ann/subject01_3.jpg` among faces
    return [None] * len(paths) if are_the_classes else subjects


def _sources_in(paths: list[str], class_count: int) -> Groups:
    """Find what each image was made from: `scan_4` for `scan_4_slice_1.png`, and for `scan_4.png` itself.

    There must be many sources. A few names, such as `T1` and `T2` or one for each class, are kinds of images instead.
    """
    sources = list(map(_source_of, paths))
    distinct = set(filter(None, sources))
    if len(set(map(without_split, distinct))) <= max(_MOST_KINDS, class_count):
        return [None] * len(paths)
    stems = (posixpath.basename(path).rpartition(".")[0] for path in paths)
    originals = (stem if stem in distinct else None for stem in stems)
    return [source or original for source, original in zip(sources, originals, strict=True)]


def _source_of(path: str) -> str | None:
    folder, _, name = path.rpartition("/")
    if _BARE_FRAME.match(name):
        return folder or None
    match = _SOURCE_FILE.match(name)
    return match[0] if match else None


def _apart_if_renumbered(paths: list[str], groups: Groups) -> Groups:
    """Put the split before each group, if each split counts from the start again, so that most of its names recur.

    train/fight/video1_frame0.jpg
    test/fight/video1_frame0.jpg
    """
    splits = [next(filter(split_of, path.split("/")[:-1]), "") for path in paths]
    splits_by_group = defaultdict(set)
    splits_by_file = defaultdict(set)
    for path, group, split in zip(paths, groups, splits, strict=True):
        if group and split:
            splits_by_group[group].add(split)
            splits_by_file[group, path.replace(f"{split}/", "", 1)].add(split)
    shared = [group for group, its_splits in splits_by_group.items() if len(its_splits) > 1]
    recurring = {group for (group, _), its_splits in splits_by_file.items() if len(its_splits) > 1}
    if len(recurring) <= len(shared) / 2:
        return groups
    return [group and posixpath.join(split, group) for group, split in zip(groups, splits, strict=True)]


def _beside_class(names: list[str], classes: set[str]) -> str | None:
    """Return the first folder inside the class folder, or else the one around it, or the path if it has no class."""
    for depth, name in enumerate(names):
        if name in classes:
            around = [outer for outer in names[:depth] if not split_of(outer)]
            return next(iter(names[depth + 1 :] or around[-1:]), None)
    return "/".join(names)


def _contains(outer: Groups, inner: Groups) -> bool:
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


def _spaced(name: str) -> str:
    """Spell `PatientID`, `image/patient-id` and `patient07` in lowercase words, with a space between them."""
    separated = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)", " ", name)
    return " ".join(re.findall(r"[^\W_]+", separated.lower()))


def _without_digits(name: str) -> str:
    return re.sub(r"\d+", "#", name)
