"""A list of sources: which of its paths and globs are read together, and which options each one takes."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.data.combined import merge
from workbench.data.dataset import Dataset
from workbench.data.name_codes import without_digits
from workbench.errors import WorkbenchError
from workbench.formats import arrays, merge_checks
from workbench.formats.by_path import (
    check_options,
    format_of_file,
    open_frame,
    open_globs,
    open_image_files,
    open_path,
    open_shards,
)
from workbench.formats.globs import Glob, are_class_folders, expanded_folder
from workbench.formats.named import is_frame
from workbench.formats.names import series_of
from workbench.formats.options import ReadOptions
from workbench.formats.tree import is_tree
from workbench.tfrecord.records import during_swap

Opener = Callable[[ReadOptions], Dataset]  # opens one of the datasets that a list stands for


def open_list(sources: list[Any], options: ReadOptions, progress: Watcher) -> list[Dataset]:
    """Open paths, globs, datasets or DataFrames. One of several datasets need not take every option."""
    matched = _matched(sources)
    wanted = [source.without(options.ignore) if isinstance(source, Glob) else source for source in matched]
    is_ignore_used = _dataset_paths(wanted) != _dataset_paths(matched)
    openers = _openers(wanted, options, progress)
    if len(openers) == 1 and not is_ignore_used:
        return [openers[0](options)]
    refusals: list[WorkbenchError] = []
    parts: list[Dataset] = []
    for opener in openers:
        try:
            parts.append(_open_leniently(opener, options, refusals))
        except WorkbenchError as problem:
            merge_checks.check_answerable(problem, options, parts)
            raise
    for error in refusals:
        is_refused_by_all = sum(other._setting == error._setting for other in refusals) == len(parts)
        if is_refused_by_all and not (is_ignore_used and error._setting == "ignore"):
            raise error
    merge_checks.check_group_column(parts, options.group_column)
    merge_checks.check_apart(parts)
    merge_checks.check_numbered_classes(parts, _dataset_paths(wanted))
    return parts


def _matched(sources: list[Any]) -> list[Any]:
    """Make a Glob of each path."""
    folder = expanded_folder(list(map(files.any_path, sources))) if all(map(files.is_path, sources)) else None
    sources = [folder] if folder else sources
    return [Glob.of(during_swap(source)) if files.is_path(source) else source for source in sources]


def _dataset_paths(sources: list[Any]) -> list[Path]:
    return [path for source in sources if isinstance(source, Glob) for path in source.datasets]


def _openers(sources: list[Any], options: ReadOptions, progress: Watcher) -> list[Opener]:
    """Decide which sources are read together: the images of one tree, or the shards of one set."""
    paths = _dataset_paths(sources)
    formats = {"a tree" if is_tree(path) else format_of_file(path) for path in paths}
    wants_labels_of_files = formats == {"unlabelled"} and options.format not in (None, "unlabelled")
    are_only_paths = all(isinstance(source, Glob) and source.datasets for source in sources)
    if wants_labels_of_files or are_class_folders(paths, is_asked=options.format == "folders"):
        sources = [part for source in sources for part in _as_chosen_images(source)]
    elif are_only_paths and len(paths) > 1 and len(formats) == 1:
        [format_name] = formats
        if format_name == "unlabelled":
            return [partial(open_image_files, paths)]
        # Files that are listed one by one may differ in their features, unless they are numbered as one set.
        if format_name in ("records", "binaries") and (len(sources) == 1 or _are_shards(paths)):
            return [partial(open_shards, format_name, paths, progress=progress)]
    return _separate_openers(sources, progress)


def _separate_openers(sources: list[Any], progress: Watcher) -> list[Opener]:
    """Open each source once and by itself, except that the globs of images in one dataset share a tree."""
    openers: list[Opener] = []
    globs_by_dataset: dict[Path, list[Glob]] = defaultdict(list)
    taken = arrays.read_with_others(_dataset_paths(sources))
    for source in sources:
        if not isinstance(source, Glob):
            openers.append(partial(open_frame if is_frame(source) else _reopen, source))
        elif source.datasets:
            openers += [partial(open_path, path, progress=progress) for path in source.datasets if path not in taken]
            taken.update(source.datasets)
        else:
            globs = globs_by_dataset[source.dataset_folder]
            if not globs:
                openers.append(partial(open_globs, globs))
            globs.append(source)
    return openers


def _as_chosen_images(source: Any) -> list[Any]:
    return list(map(Glob.of_listed, source.datasets)) if isinstance(source, Glob) and source.datasets else [source]


def _are_shards(paths: list[Path]) -> bool:
    """Tell whether some files are in one folder, and named like `train-00000-of-00004` and `test-00000-of-00001`."""
    names = {series_of(without_digits(path.name)) for path in paths}
    return len({path.parent for path in paths}) == len(names) == 1 and "of" in names.pop().split()


def _open_leniently(opener: Opener, options: ReadOptions, refusals: list[WorkbenchError]) -> Dataset:
    """Open one of several sources. If it refuses an option, add the error to `refusals` and try again without it."""
    try:
        return opener(options)
    except WorkbenchError as error:
        if error._setting not in options.stated():
            raise
        refusals.append(error)
        return _open_leniently(opener, ReadOptions.of(**options.stated() | {error._setting: None}), refusals)


def _reopen(data: Dataset, options: ReadOptions) -> Dataset:
    """Return an open dataset as it is, or with other groups."""
    check_options(options, data.path, ())
    if options.group_column is None:
        return data._listed()
    parts = data._catalog.taken_apart(data.indices)
    return merge(open_list(parts, options, False)) if parts else data._regrouped(options.group_column)
