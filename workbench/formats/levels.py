"""Folders inside class folders: they may be the real classes, or a second copy of the dataset."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache

from workbench.data.group_finding import subject_names
from workbench.data.splits import is_split_name
from workbench.errors import WorkbenchError, counted, listed
from workbench.formats import folder, names
from workbench.formats.folder import Place
from workbench.formats.image_files import FileCatalog
from workbench.formats.tree import Tree

_MOST_SHOWN = 4  # folders in a call that a message spells out


def check(source: FileCatalog) -> None:
    """Raises where another level may hold the classes, and else tells of the folders that were passed over."""
    tree, by_image = source.tree, folder.places(source.tree.images)
    subjects = subject_names({name for place in by_image.values() for name in place.inside})
    places = [
        place._replace(inside=_telling(place.inside, subjects)) if place.inside else place
        for place in by_image.values()
    ]
    inner: dict[str, set[str]] = defaultdict(set)
    for place in places:
        inner[place.class_name].update(place.inside[:1])
    _check_nested_copy(tree, places, inner)
    _check_shared_names(tree, places, inner)
    _check_beside_splits(tree, by_image)
    deeper = [place for place in places if place.inside and not _is_plain(place.inside[0])]
    passed_over = sorted({f"{place.class_name}/{place.inside[0]}" for place in deeper})
    if len(deeper) > len(places) / 2 and len(passed_over) > len(inner):
        source.guesses.append(
            f"The outer folders are taken for the classes, and not those inside them: {listed(passed_over, 4)}. "
            "For the inner ones, give a list of the outer folders. If each holds one subject's images, give "
            'group_column="folder".'
        )


@lru_cache(4096)
def _is_plain(name: str) -> bool:
    return names.is_role(name) or is_split_name(name) or names.is_batch(name)


def _telling(inside: list[str], subjects: set[str]) -> list[str]:
    """From the first folder that could be a class, as `mug` is in `webcam/images/mug` and `webcam/train/mug`."""
    inside = [name for name in inside if name not in subjects]
    return inside[next((at for at, name in enumerate(inside) if not _is_plain(name)), 0) :]


def _check_nested_copy(tree: Tree, places: list[Place], inner: dict[str, set[str]]) -> None:
    flat = {name for name, own in inner.items() if not any(one in inner and one != name for one in own)}
    for name, own in inner.items():
        repeated = (own & flat) - {name}
        if len(repeated) > 1 and len(repeated) > len(own) / 2:
            where = tree.path / next(place.folder for place in places if place.class_name == name)
            raise _question(
                tree,
                f"{name!r} would be a class, but it holds folders named like the others: "
                f"{listed(sorted(repeated), 4)}. If it is a copy of the dataset, open it alone: "
                f"wb.open_dataset({str(where)!r})",
                "takes it for a class",
            )


def _check_shared_names(tree: Tree, places: list[Place], inner: dict[str, set[str]]) -> None:
    counts = Counter(name for own in inner.values() for name in own)
    shared = {name for name, count in counts.items() if count > max(1, len(inner) / 2)}
    within = sum(place.inside[0] in shared for place in places if place.inside)
    if len(shared) > 1 and within > len(places) / 2 and not all(map(_is_plain, shared)):
        are_in_splits = len({names.folder_of(place.folder) for place in places}) > 1
        raise _question(
            tree,
            f"The folders {listed(inner, 4)} hold the same folders, {listed(sorted(shared), 4)}, so either level "
            "may be the classes. For the inner ones, merge the outer folders by class name: "
            f"{_merging(tree, (place.folder for place in places))}"
            + (", or one split's at a time to keep the splits" if are_in_splits else ""),
            "keeps the outer ones",
        )


def _check_beside_splits(tree: Tree, taken: dict[str, Place]) -> None:
    """As `extra/cat` lies beside `train/cat` and `test/cat`."""
    classes = {place.class_name for place in taken.values()}
    splits = {names.folder_of(place.folder) for place in taken.values()}
    above = set(map(names.folder_of, splits))
    homes = (names.folder_of(path).rpartition("/") for path in tree.images if path not in taken)
    extra = Counter(top for top, _, name in homes if top and name in classes and names.folder_of(top) in above)
    if extra:
        raise _question(
            tree,
            f"Beside its splits, {listed(extra, 3)} would be left out, with {counted(extra.total(), 'image')} in "
            f"class folders. To train on them too, use {_merging(tree, [*sorted(splits), *extra])}",
            "leaves them out",
        )


def _merging(tree: Tree, folders: Iterable[str]) -> str:
    paths = [repr(str(tree.path / name)) for name in dict.fromkeys(folders)]
    if len(paths) > _MOST_SHOWN:
        return f"wb.open_dataset([{', '.join(paths[:2])}, …]), with all {len(paths):,}"
    return f"wb.open_dataset([{', '.join(paths)}])"


def _question(tree: Tree, seen: str, otherwise: str) -> WorkbenchError:
    unpack = " (unpack it first)" if tree.is_packed(tree.images[0]) else ""
    return WorkbenchError(
        f"It is not clear how to read {tree.path}. {seen}{unpack}. wb.ImageFolder({str(tree.path)!r}) {otherwise}.",
        advice='So does {format="folders"}.',
    )
