"""The codes that file names start with. No word says so, but such a code is usually a patient, slide or recording."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial

from workbench.data.groups import Groups, is_about_no_subject

_SUFFIX = re.compile(r"[A-Za-z]\w{1,3}")
_PART = re.compile(r"[ _.-]*[^ _.-]+")  # with the separator before it
_CODE_BEFORE_MORE = re.compile(r"\d[^\W_]*[ _.-]+[^ _.-]")
_INITIALS = re.compile(r"[A-Z]{2,3}(?=[ _.-]+[^ _.-])")
_LAST_NUMBER = re.compile(r"(\d{1,18})[^\W\d_]*$")
# These recur in the names of unrelated photos: 2024-05-31, 20240531, 05-31-2024, and a class of ImageNet.
_DATE_OR_SYNSET = re.compile(
    r"(?<!\d)((19|20)\d\d[ _.-]?[01]\d[ _.-]?[0-3]\d|([0-3]\d[ _.-]){2}(19|20)\d\d(?!\d))|^n\d{8}(?!\d)"
)
_SAMPLE_SIZE = 100
_LEAST_SHARE = 0.1  # of the files. Perhaps only one class has codes, or only some patients have a second image
# A few codes that occur in every class are kinds of images, as `T1` and `T2` are. So there must be many of them.
_MANY = 20
_MANY_IN_A_CLASS = 5
_FEW_IN_A_CLASS = 3  # which is enough if each code has only one class
_LEAST_PEOPLE = 6  # fewer initials may be kinds of images, as the views `AP`, `PA` and `LAT` are
_MOST = 0.75  # the share of the names or codes that counts as most of them
_OUTSIZED = 10  # times as many files as the usual code has


def start_codes(paths: Sequence[str], classes: Sequence[str | None]) -> Groups:
    """Return the shortest start of each file's name that looks like the code of its source. Here it is `K_0412`:

    benign/K_0412_left_1.png
    benign/K_0412_right_7.png
    """
    sample = _sample_of(paths)
    codes: Groups = [None] * len(paths)
    if sum(map(may_have_code, sample)) <= _LEAST_SHARE * len(sample):
        return codes
    names = list(map(bare_name, paths))
    names_recur = len(set(names)) < _MOST * len(names)  # as `stop/00_29.ppm` and `yield/00_29.ppm` do
    # If only some names look like dates, those are codes such as `K2012_01_03` by chance.
    are_dated = sum(bool(_DATE_OR_SYNSET.search(bare_name(path))) for path in sample) > _MOST * len(sample)
    name_parts = list(map(partial(_parts_of, is_dated=are_dated), names, classes))
    # Names of several styles may be mixed, so those that have no code yet are tried with more parts.
    for part_count in range(1, max(map(len, name_parts))):
        starts = [None if code else _start_of(parts, part_count) for code, parts in zip(codes, name_parts, strict=True)]
        sizes = Counter(filter(None, starts))
        if len(sizes) == sizes.total():  # no start is shared, so no longer one is
            break
        numbered = set(filter(_LAST_NUMBER.search, sizes))
        if not numbered:
            continue
        starts = _without_kinds([start if start in numbered else None for start in starts], classes)
        if names_recur:
            starts = _apart_if_numbered_in_each_class(starts, classes)
        if _are_sources(starts, classes):
            codes = [code or start for code, start in zip(codes, starts, strict=True)]
    return codes


def start_initials(paths: Sequence[str], classes: Sequence[str | None]) -> Groups:
    """Return the initials that the files' names start with, if several people each appear in several classes.

    wave/JD_wave_1.jpg
    point/JD_point_1.jpg
    """
    no_codes: Groups = [None] * len(paths)
    sample = list(map(initials_of, _sample_of(paths)))
    if sample.count(None) > (1 - _MOST) * len(sample) or len(set(sample)) < 2:
        return no_codes
    codes = list(map(initials_of, paths))
    sizes = Counter(filter(None, codes))
    classes_per_code = Counter(code for code, _ in set(zip(codes, classes, strict=True)) if code)
    people = [code for code, count in classes_per_code.items() if count > 1]  # a subclass has only one class
    # The prefixes of cameras, such as `IMG` and `DSC`, occur in every class too. But one far outnumbers the rest.
    has_main_prefix = max(sizes.values()) > sizes.total() / 3
    return codes if len(people) >= max(_LEAST_PEOPLE, _MOST * len(sizes)) and not has_main_prefix else no_codes


def initials_of(path: str) -> str | None:
    match = _INITIALS.match(bare_name(path))
    return match[0] if match else None


def any_starts(paths: Sequence[str], classes: Sequence[str | None]) -> Groups:
    """Return the shortest starts that outnumber the classes. The user asks for these, so they need no digit."""
    names = [_PART.findall(bare_name(path)) for path in paths]
    for part_count in range(1, max(map(len, names))):
        starts = [_start_of(parts, part_count) for parts in names]
        if len(set(starts) - {None}) > len(set(classes)):
            return starts
    return [None] * len(paths)


def may_have_code(path: str) -> bool:
    """Tell whether a name has a part with a digit before its last part. Roboflow's names have groups of their own."""
    return _CODE_BEFORE_MORE.search(bare_name(path)) is not None and ".rf." not in path


def bare_name(path: str) -> str:
    """Return a file's name without its suffix. The names in records and arrays often have none."""
    name = path.rpartition("/")[2]
    stem, _, suffix = name.rpartition(".")
    return stem if stem and _SUFFIX.fullmatch(suffix) else name


def without_digits(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def _sample_of(paths: Sequence[str]) -> Sequence[str]:
    return paths[:: len(paths) // _SAMPLE_SIZE + 1]


def _parts_of(name: str, class_name: str | None, *, is_dated: bool) -> list[str]:
    """Split a name before each separator. A date is joined with what follows it, so that no code ends in it."""
    if class_name and not class_name.isdecimal():
        name = name.removesuffix(class_name)  # `12_cat` has only a number
    date = _DATE_OR_SYNSET.search(name) if is_dated else None
    if not date:
        return _PART.findall(name)
    before = re.sub(r"[^ _.-]*$", "", name[: date.start()])
    return [*_PART.findall(before), name[len(before) :]]


def _start_of(parts: list[str], part_count: int) -> str | None:
    """Join the first parts of a name, if more follow."""
    return "".join(parts[:part_count]) if len(parts) > part_count else None


def _apart_if_numbered_in_each_class(codes: Groups, classes: Sequence[str | None]) -> Groups:
    """Put the class before each code, if the codes are bare numbers that count up from the start in every class."""
    numbers_of = defaultdict(set)
    for code, class_name in set(zip(codes, classes, strict=True)):
        if code:
            numbers_of[class_name].add(int(code[-18:]) if code.isdecimal() else -1)
    count_up = (min(numbers) in (0, 1) and max(numbers) <= len(numbers) for numbers in numbers_of.values())
    if len(numbers_of) < 2 or not all(count_up):
        return codes
    return [code and f"{class_name}/{code}" for code, class_name in zip(codes, classes, strict=True)]


def _without_kinds(codes: Groups, classes: Sequence[str | None]) -> Groups:
    """Drop kinds of files, such as `220px`: spelled like no other code, and on very many files or a whole class."""
    sizes = Counter(filter(None, codes))
    spellings = Counter(map(without_digits, sizes))
    most_files = _OUTSIZED * statistics.median(sizes.values() or [0])
    pairs = set(zip(codes, classes, strict=True))
    code_counts = Counter(class_name for _, class_name in pairs)
    large = {code for code, class_name in pairs if code and (sizes[code] > most_files or code_counts[class_name] == 1)}
    kinds = {code for code in large if spellings[without_digits(code)] == 1}
    return [None if code in kinds else code for code in codes]


def _are_sources(codes: Groups, classes: Sequence[str | None]) -> bool:
    """Tell whether enough files share codes, and whether there are enough codes to fill the splits with each class."""
    sizes = Counter((code, class_name) for code, class_name in zip(codes, classes, strict=True) if code)
    classes_per_code = Counter(code for code, _ in sizes)
    numbers = {code: int(_LAST_NUMBER.findall(code)[0]) for code in classes_per_code}
    # A running number recurs in each class, as in `cat/12_a.jpg` and `dog/12_a.jpg`. That does not count as sharing.
    are_running = max(numbers.values(), default=0) <= 2 * len(numbers)
    shared = [pair for pair, size in sizes.items() if size > 1 or (classes_per_code[pair[0]] > 1 and not are_running)]
    if sum(map(sizes.__getitem__, shared)) <= _LEAST_SHARE * len(codes):
        return False
    class_count = len({class_name for _, class_name in shared})
    shared_codes = {code for code, _ in shared}
    if len(shared_codes) >= _MANY and len(shared) >= _MANY_IN_A_CLASS * class_count:
        return True
    if len(set(classes)) < 2 or any(is_about_no_subject(code.rpartition("/")[2]) for code in shared_codes):
        return False
    # Subclasses also have one class each, but they differ in letters, as `A-14` and `B-14` do, and not in numbers.
    numbered = {(numbers[code], class_name) for code, class_name in shared if classes_per_code[code] == 1}
    return len(numbered) >= max(_FEW_IN_A_CLASS * max(2, class_count), _MOST * len(shared_codes))
