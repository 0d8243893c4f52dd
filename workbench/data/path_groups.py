"""Groups that the images' paths show: a folder such as `benign/patient_001`, or a name such as `scan_3_slice_41`."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from workbench.data.groups import FILE_NAME, FOLDER, NAME_START, PEOPLE, THINGS, Groups, contains, spaced
from workbench.data.name_codes import bare_name, initials_of, may_have_code, start_codes, start_initials, without_digits
from workbench.data.splits import split_of, without_split

# People come first, so that the patient is found in `study_1/patient_001` too. Each pattern has the number of folders
# that must match it: `s1` and `s2` alone may be anything.
_SUBJECT_FOLDERS = (
    (re.compile(rf"(patient|subject) .+|({PEOPLE}) [a-z]{{1,2}}|\d+ ({PEOPLE})|[ps] 0\d+"
                rf"|(.* )?({PEOPLE}|person|sub|pat|pt|pid) (id )?\d.*"), 2),
    (re.compile(rf"({THINGS}|vid|seq) (id )?\d.*"), 2),
    (re.compile(r"(p|s|id) \d+"), 3),
)  # fmt: skip
# The second form is the barcode of a patient in The Cancer Genome Atlas, from which many sets of tiles are cut.
_SUBJECT_FILE = re.compile(
    rf"(?<![a-z\d])((?P<word>{PEOPLE}|{THINGS}|sub)[ _-]?(id[ _-]?)?\d+|TCGA-[a-z\d]{{2}}-[a-z\d]{{4}}(?![a-z\d]))",
    re.IGNORECASE,
)
_VIDEOS = "mp4|avi|mov|mkv|webm"
_PARTS = "frame|slice|tile|patch|crop"
_CHANGES = "aug|augmented|flip|hflip|vflip|flipped|mirror|mirrored|rot|rotate|rotated"
_TELLING_WORDS = f"{PEOPLE}|{THINGS}|sub|tcga|{_VIDEOS}|{_PARTS}|{_CHANGES}".split("|")
# These match the start of a name, which says what the image was made from.
_VIDEO_FILE = re.compile(rf".+?[._]({_VIDEOS})(?=[ ._-]\D*\d)", re.IGNORECASE)  # walk.mp4_0012
_SOURCE_FILE = re.compile(
    rf".*?\d(?=(\D*[\W_])?({_PARTS})[ _-]?\d)"  # scan_003_slice_41
    rf"|.*?\d(?=[\W_]({_CHANGES})(?![a-z]))"  # IMG_0001_flipped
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


def subject_names(folders: Iterable[str]) -> set[str]:
    """Return the folder names that stand for one subject each, such as `patient_001`, `sub-07` or `video3`."""
    words_of = {folder: spaced(folder) for folder in folders}
    for pattern, least in _SUBJECT_FOLDERS:
        # `S10` does not match by itself, but it counts beside `S09`.
        forms = {without_digits(folder) for folder, words in words_of.items() if pattern.fullmatch(words)}
        subjects = {folder for folder in words_of if without_digits(folder) in forms}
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
    """Tell whether a path has a folder, or may name a subject. If a sample does neither, the rest need not be read."""
    has_folder = "/" in filename or "\\" in filename
    return has_folder or _have_telling_word([filename]) or may_have_code(filename) or bool(initials_of(filename))


def path_groups(filenames: Sequence[str | None], classes: Sequence[str | None]) -> dict[str, Groups]:
    """Return the groups that the folders and the file names show, each under its title. `classes` has each file's."""
    paths = [filename or "" for filename in filenames]
    class_names = set(filter(None, classes))
    subjects = filename_groups(paths, class_names)
    codes = _apart_if_renumbered(paths, start_codes(paths, classes))
    if _are_parts_of(subjects, codes):
        subjects = [None] * len(paths)
    if any(subjects):  # one class may have `patient_3_1.png`, and another `K0412_1.png`
        subjects = [subject or code for subject, code in zip(subjects, codes, strict=True)]
    elif not any(codes):
        codes = start_initials(paths, classes)
    columns = {FOLDER: folder_groups(paths, class_names), FILE_NAME: subjects, NAME_START: codes}
    return {title: groups for title, groups in columns.items() if any(groups)}


def filename_groups(filenames: Sequence[str | None], class_names: Iterable[str]) -> Groups:
    """Return the subject, video or source image that each file's name has in it, if one of those has several files.

    benign/patient_3_12.png
    benign/walk.mp4_0013.png
    benign/scan_004_slice_14.png
    """
    classes = set(class_names)
    paths = [filename or "" for filename in filenames]
    if not _have_telling_word(paths):
        return [None] * len(paths)
    subjects = _subjects_in(paths, classes)
    sources = _sources_in(paths, len(classes))
    groups = [subject or source for subject, source in zip(subjects, sources, strict=True)]
    named = list(filter(None, groups))
    return _apart_if_renumbered(paths, groups) if len(set(named)) < len(named) else [None] * len(groups)


def _are_parts_of(sources: Groups, codes: Groups) -> bool:
    """Tell whether the scans or videos in some names belong to fewer codes, as `K04_scan1` and `K04_scan2` do."""
    names = set(filter(None, sources))
    are_fewer = 0 < len(set(filter(None, codes))) < len(names)
    return are_fewer and not any(map(_SUBJECT_FILE.fullmatch, names)) and contains(codes, sources)


def _have_telling_word(paths: list[str]) -> bool:
    """Tell whether any file's name has a word that the patterns need. That is much quicker than trying them."""
    names = "\n".join(path.rpartition("/")[2] for path in paths).lower()
    return any(word in names for word in _TELLING_WORDS)


def _subjects_in(paths: list[str], classes: set[str]) -> Groups:
    """Find names such as `patient_3` and `walk.mp4`. A name that only repeats its file's class is no subject."""
    class_words = {word.removesuffix("s") for name in classes for word in spaced(name).split()}
    subjects: Groups = []
    for path in paths:
        name = posixpath.basename(path)
        match = _SUBJECT_FILE.search(name)
        if not match or (match["word"] or "").lower() in class_words:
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
    originals = (name if name in distinct else None for name in map(bare_name, paths))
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
    if not any(groups):
        return groups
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
