"""A glob as a source. Its matches are either datasets to merge, or some of the images in one tree."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from workbench._util import files
from workbench.data.path_groups import subject_names
from workbench.data.splits import is_split_name
from workbench.formats.names import IMAGE_WORDS, MASK_WORDS, has_word, is_batch, is_companion, is_role
from workbench.formats.registry import FORMATS
from workbench.formats.tree import (
    TEXT_SUFFIXES,
    Tree,
    are_strays,
    has_image_suffix,
    has_suffix,
    is_image_file,
    is_tree,
    matcher,
)
from workbench.tfrecord import manifest
from workbench.tfrecord.discovery import without_sidecars

# These are never classes, while `subject_1` or `person_1` may be, as in a set of faces.
_SURE_SUBJECT = "(?i)patient|donor|case|study|lesion|slide|specimen|vid|clip|seq"


class Glob(NamedTuple):
    """What a pattern matches. At most one of `images` and `datasets` is filled."""

    pattern: Path
    root: Path  # the folder above the first wildcard
    images: Sequence[Path] = ()  # image files and their folders, as for `pets/*/*.jpg` or `pets/[cd]*`
    datasets: Sequence[Path] = ()  # such as shards, archives, or a folder for each site

    @classmethod
    def of(cls, path: Path) -> Self:
        """Match a pattern. A plain path stands for the one dataset of that name."""
        matches = files.matches_of(path)
        if not matches:
            return cls(path, path.parent, datasets=[files.existing_path(path)])
        root = files.root_of_glob(path)
        sources = [match for match in matches if not _is_companion_file(match)] or matches
        images = list(filter(is_image_file, sources))
        image_set = set(images)
        others = [match for match in sources if match not in image_set]
        folders = [match for match in others if files.is_folder(match) and not manifest.is_converted(match)]
        matches_everything = path in (root / "*", root / "**", root / "**/*")
        is_one_dataset = (folders or any(map(_is_annotation, others))) and not any(map(manifest.is_converted, others))
        if matches_everything and is_one_dataset:
            return cls(path, root, datasets=[root])
        are_previews = not folders and are_strays([image.name for image in images]) and any(map(_is_dataset, others))
        if (images and not are_previews) or any(map(_holds_images, folders)) or _hold_subjects(folders, _SURE_SUBJECT):
            return cls(path, root, images=images + folders)
        return cls(path, root, datasets=without_sidecars(others))

    @classmethod
    def of_listed(cls, path: Path) -> Self:
        """Stand for one image file or one folder of images, as a glob that the shell has expanded gives them."""
        return cls(path, path if files.is_folder(path) else path.parent, images=[path])

    def absolute(self) -> Self:
        root = _absolute(self.root)
        return self._replace(root=root, images=[root / name_in(self.root, path) for path in self.images])

    def without(self, ignore: Sequence[str]) -> Self:
        """Drop the datasets that `ignore` names, unless it names all of them."""
        is_unwanted = matcher(patterns_in(self.root, ignore))
        kept = [path for path in self.datasets if not is_unwanted(name_in(self.root, path))]
        return self._replace(datasets=kept or self.datasets)

    @property
    def is_flat(self) -> bool:
        """Whether all matches are image files directly in the root, as those of `*.jpg` are."""
        return all(path.parent == self.root and has_image_suffix(path.name) for path in self.images)

    @property
    def is_one_folder(self) -> bool:
        """Whether the matches are the root itself, or images directly in it. Then the root may be a class."""
        return self.is_flat or self.images == [self.root]

    @property
    def dataset_folder(self) -> Path:
        """A key for the globs that share a tree: `pets` for both `pets/*/*.jpg` and `pets/train/cat/*.jpg`."""
        is_listed_file = self.images == [self.pattern] and self.pattern != self.root
        if is_listed_file:  # those on one drive all share a tree
            return Path(self.root.absolute().anchor)
        folder = _above_roles(_absolute(self.root))
        return _above_roles(folder.parent) if self.is_one_folder or self._is_above_subjects else folder

    @property
    def _is_above_subjects(self) -> bool:
        subfolders = {name_in(self.root, path).partition("/")[0] for path in self.images}
        return subject_names(subfolders) == subfolders


def expanded_folder(paths: Sequence[Path]) -> Path | None:
    """Return the folder of which these are all the contents, as a shell makes of `d/*`, if it is one dataset."""
    folders = {path.parent for path in paths}
    if len(paths) < 2 or len(folders) > 1 or any(map(files.is_glob, paths)):
        return None
    listed = {path for path in paths if not _is_companion_file(path)}
    if not 0 < sum(map(_is_annotation, listed)) < len(listed):  # it must have both annotations and images
        return None
    [folder] = folders
    contents = {path for path in files.children(folder) if not _is_companion_file(path)}
    return folder if contents == listed else None


def are_class_folders(paths: Sequence[Path], *, is_asked: bool) -> bool:
    """Tell whether each listed folder is one class, and not a dataset. `is_asked` stands for format="folders"."""
    if not paths or not all(map(files.is_folder, paths)):
        return False
    if _hold_subjects(paths, _SURE_SUBJECT):
        return True
    if len(paths) == 1:
        return is_asked and _has_only_loose_images(paths[0])
    return is_asked and (_hold_subjects(paths, ".") or all(map(_holds_one_class, paths)))


def _absolute(path: Path) -> Path:
    return path.resolve() if ".." in path.parts else path.absolute()


def _above_roles(folder: Path) -> Path:
    """Go up from folders such as `train`, `patient_1` and `masks`."""
    return next((above for above in (folder, *folder.parents) if not _is_part(above.name)), folder)


def _is_part(name: str) -> bool:
    return is_split_name(name) or is_batch(name) or (is_role(name) and has_word(name, IMAGE_WORDS | MASK_WORDS))


def _holds_images(folder: Path) -> bool:
    """Tell whether a folder has images directly in it."""
    return any(map(is_image_file, files.children(folder)))


def _has_only_loose_images(folder: Path) -> bool:
    """Tell whether a folder has images, and none in a subfolder. On a bucket, its tree reuses this listing."""
    has_images = False
    for entry in files.walk(folder):
        if entry.is_file and has_image_suffix(entry.name):
            if "/" in entry.name:
                return False
            has_images = True
    return has_images


def _holds_one_class(folder: Path) -> bool:
    """Tell whether a folder has images directly in it, or in folders such as `train` and `test`."""
    splits = [child for child in files.children(folder) if is_split_name(child.name) and files.is_folder(child)]
    return any(map(_holds_images, [folder, *splits]))


def _hold_subjects(folders: Sequence[Path], pattern: str) -> bool:
    """Tell whether folders are like `benign` and `malignant`, each with its own subjects, named as in `pattern`."""
    if len(folders) < 2 or any(_is_part(folder.name) for folder in folders):
        return False
    children = [child for folder in folders for child in files.children(folder) if not has_image_suffix(child.name)]
    if any(map(_is_text, children)):  # a folder with its own table is a dataset, as a hospital's is
        return False
    names = [child.name for child in children if files.is_folder(child)]
    subjects = [name for name in subject_names(names) if re.search(pattern, name)]
    return len(subjects) > 0.75 * len(names)


def _is_annotation(path: Path) -> bool:
    """Tell a file or folder that is about other files, such as `labels.csv`, `masks`, or `meta` with lists in it."""
    if has_image_suffix(path.name) or not files.is_folder(path):
        return _is_text(path)
    if has_word(path.name, MASK_WORDS) and is_role(path.name):
        return True
    contents = files.children(path)
    return bool(contents) and all(map(_is_text, contents))


def _is_text(path: Path) -> bool:
    return has_suffix(path.name, *TEXT_SUFFIXES, ".xlsx") and not is_companion(path.name)


def patterns_in(top: Path, ignore: Sequence[str]) -> list[str]:
    """Let the patterns of `ignore` count from a folder, or from where the glob does: `old` or `pets/old`."""
    return [*ignore, *(pattern.removeprefix(f"{top.as_posix()}/") for pattern in ignore)]


def name_in(top: Path, path: Path) -> str:
    return "/".join(path.parts[len(top.parts) :])


def _is_companion_file(path: Path) -> bool:
    """Tell a license or a camera's raw file from an image or a folder with such a name, as `log.jpg` and `log` have."""
    return not has_image_suffix(path.name) and is_companion(path.name) and files.is_file(path)


def _is_dataset(path: Path) -> bool:
    tree = Tree.of_file(path)
    return is_tree(path) or any(format.open and format.files(tree) for format in FORMATS.values())
