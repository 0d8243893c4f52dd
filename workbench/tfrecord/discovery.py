"""Which record files a path holds, which split each belongs to, and whether they match their manifest."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from workbench._util import capacity, documents, files
from workbench._util.progress import Watcher
from workbench.data.origin import Call
from workbench.data.splits import SPLITS, split_names
from workbench.errors import CorruptImage, WorkbenchError, counted
from workbench.image.preparation import sizings
from workbench.tfrecord import framing, manifest, proto
from workbench.tfrecord.catalog import RecordCatalog
from workbench.tfrecord.framing import Damage
from workbench.tfrecord.shard import Shard, against_manifest

_SIDECAR_SUFFIXES = (".idx", ".index", ".tfindex", ".json", ".txt", ".crc", ".md5", ".py")


def converted(folder: Path, call: Call, progress: Watcher) -> RecordCatalog:
    """Open a folder that a conversion wrote, and compare its files with its manifest."""
    contents = manifest.FORMAT.load(folder / manifest.NAME)
    manifest_time = files.stamp(folder / manifest.NAME)[1]
    present = {entry.name for entry in files.walk(folder, lambda inner: inner.name == "index")}
    damage = [
        _file_damage(folder / name, "the manifest does not list this file")
        for name in sorted(present - contents.file_names())
        if manifest.SHARD_NAME.fullmatch(name)
    ]
    missing: dict[Path, str | None] = {}
    shards = []
    for entry in contents.shards:
        path = folder / entry.name
        if entry.name not in present:
            damage.append(_file_damage(path, "the manifest lists this file, but it is missing"))
            missing[path.absolute()] = entry.split
            continue
        shard = Shard(path, entry.split)
        # A shard that nothing has touched since the manifest was written need not be read to open it.
        is_untouched = files.is_remote(path) or files.stamp(path)[1] <= manifest_time
        if shard.size == entry.size and is_untouched and entry.index_name in present:
            shard.trust(folder / entry.index_name, entry.count)
        else:
            shard.build_index(progress)
            damage += shard.damage + against_manifest(shard.path, entry, shard.count, shard.damage)
        shards.append(shard)
    catalog = RecordCatalog(folder, call, shards, damage, missing, contents)
    conflict = catalog.is_as_converted and (manifest.tfds_conflict(folder, contents) or _conflict(catalog, contents))
    if conflict:
        raise documents.invalid(folder / manifest.NAME, conflict)
    return catalog


def foreign(paths: list[Path], call: Call, progress: Watcher) -> RecordCatalog:
    """Open record files, and those in folders, with no manifest to describe them."""
    records: dict[Path, bool] = {}  # whether each file is compressed
    damage = []
    notes = []
    capacity.check_record_files(len(paths), "the list")
    for path in paths:
        if files.is_folder(path):
            inside, faults = _record_files(path)
            records |= inside
            damage += faults
            notes += _notes_on_subfolders(path, inside)
        else:
            records[path] = framing.is_compressed(path)
    capacity.check_record_files(len(records), paths[0])
    named_by_user = set(paths)
    by_file = split_names(path.name for path in records)
    by_folder = split_names(path.parent.name for path in records)
    folder_splits = set(by_folder.values()) - {None}
    if len(folder_splits) < 2:  # a lone folder that the user has named may be called `test` by chance
        by_folder = split_names(path.parent.name for path in records if not named_by_user & {path, path.parent})
    shards = [
        Shard(path, by_file[path.name] or by_folder.get(path.parent.name), is_compressed=is_compressed)
        for path, is_compressed in records.items()
    ]
    shards.sort(key=lambda shard: (*SPLITS, None).index(shard.split))
    for shard in shards:
        shard.build_index(progress)
        damage += shard.damage
    has_named_train = any(shard.split == "train" for shard in shards)
    guesses = _split_unnamed(shards)
    is_one_file = len(paths) == 1 and paths[0] in records
    missing = {} if is_one_file else _missing_shards(shards)
    damage += [_file_damage(path, files.MISSING_SHARD) for path in missing]
    catalog = RecordCatalog(paths[0] if len(paths) == 1 else paths[0].parent, call, shards, damage, missing)
    catalog.note("guess", *guesses, *notes)
    catalog.is_train_guessed = bool(guesses) and not has_named_train
    folder = shards[0].path.parent
    if all(shard.path.parent == folder for shard in shards) and manifest.is_converted(folder):
        with suppress(WorkbenchError):  # shards of a converted dataset, opened without their manifest
            history = manifest.FORMAT.load(folder / manifest.NAME).schema.history
            catalog.schema = replace(catalog.schema, history=history)
    return catalog


def _file_damage(path: Path, reason: str) -> Damage:
    return Damage(path.absolute(), None, None, reason)


def _missing_shards(shards: list[Shard]) -> dict[Path, str | None]:
    """Return the files that the shards' names count and that do not exist, each with its split."""
    split_of = {shard.path: shard.split for shard in shards}
    folders = {path.parent for path in split_of if "of" in path.name}
    beside = [path for folder in folders for path in _listed_in(folder) if path.suffix not in _SIDECAR_SUFFIXES]
    missing = files.missing_shards(split_of, beside)
    return {path.absolute(): split_of[sibling] for path, sibling in missing.items()}


def _notes_on_subfolders(folder: Path, records: Collection[Path]) -> list[str]:
    """Note any record files in subfolders that were left out, because the folder has some of its own."""
    inner = (path for sub in files.children(folder) if files.is_folder(sub) for path in _listed_in(sub))
    left = [path for path in inner if path not in records and is_named_like_records(path)]
    if not left:
        return []
    return [f"Record files in subfolders, such as {left[0]}, are left out. To read them too, give a list of all files."]


def _listed_in(folder: Path) -> list[Path]:
    with suppress(WorkbenchError):
        return files.children(folder)
    return []


def _split_unnamed(shards: list[Shard]) -> list[str]:
    """Use `data.tfrecord` beside `test.tfrecord` as the train split, and return the guess."""
    loose = [shard for shard in shards if shard.split is None]
    if not loose or len(loose) == len(shards):
        return []
    which = f"There is no split in the name of {counted(len(loose), 'file')}, such as {loose[0].path.name}"
    if any(shard.split == "train" for shard in shards):
        return [f"{which}. Their records are in no split."]
    for shard in loose:
        shard.split = "train"
    return [f"{which}. Their records are used as the train split."]


def _record_files(folder: Path) -> tuple[dict[Path, bool], list[Damage]]:
    """Find the record files in a folder, or else under it, and whether each is compressed."""
    records: dict[Path, bool] = {}  # whether each file is compressed
    others: dict[Path, framing.NotRecords] = {}
    damage = []

    def look_at(path: Path) -> None:
        try:
            if files.is_file(path) and (files.stamp(path)[0] or is_named_like_records(path)):
                records[path] = framing.is_compressed(path)
        except framing.NotRecords as error:
            others[path] = error

    if manifest.is_converted(folder):
        raise WorkbenchError(f"{folder} holds a dataset of its own. Open that folder by itself.")
    children = files.children(folder)
    capacity.check_record_files(sum(map(is_named_like_records, children)), folder)
    for path in children:
        look_at(path)
    splits = [folder / name for name, split in split_names(path.name for path in children).items() if split]
    # With records at the top, only the subfolders that are named for splits are searched.
    below = files.walk(folder, lambda sub: not records or any(sub.is_relative_to(top.resolve()) for top in splits))
    entries = [entry for entry in below if "/" in entry.name and not entry.ignored]
    for entry in sorted(entries, key=lambda entry: (entry.name.split("/")[:-1], files.natural(entry.name))):
        path = folder / entry.name
        if entry.unreadable:
            damage.append(_file_damage(path, entry.unreadable))
        elif path.name == manifest.NAME:
            raise WorkbenchError(f"{folder} holds a dataset of its own in {path.parent}. Open that folder by itself.")
        else:
            look_at(path)
    misnamed = [path for path, error in others.items() if is_named_like_records(path) or error.is_damaged]
    damage += [_file_damage(path, f"it is {others[path].what}") for path in misnamed]
    if not records:
        causes = [*(others[path] for path in misnamed), *damage, *others.values()]  # the likeliest first
        hint = causes[0] if causes else "Choose a folder that holds some."
        raise WorkbenchError(f"There are no TFRecord files in {folder}. {hint}")
    return records, damage


def without_sidecars(paths: list[Path]) -> list[Path]:
    """Drop the indexes and checksums of record files, which a glob for those matches too."""
    has_records = any(map(is_named_like_records, paths))
    return [path for path in paths if not has_records or path.suffix not in _SIDECAR_SUFFIXES]


def is_named_like_records(path: Path) -> bool:
    is_sidecar = path.suffix in _SIDECAR_SUFFIXES
    return not is_sidecar and any(mark in path.name.lower() for mark in (".tfrec", ".record", "-of-0"))


def _conflict(catalog: RecordCatalog, listed: manifest.Manifest) -> str | None:
    """Say how the first record contradicts the manifest. Reading more would make opening slow."""
    if catalog.damage:
        return None
    schema = catalog.schema
    if listed.is_copy:
        # Nothing else checks a copy's counts, and reading `frames` does. Any single record may lack the image.
        count = sum(len(shard.frames) for shard in catalog.shards)
        with suppress(CorruptImage):
            if schema.image_key and not any(schema.image_key in catalog.features(index) for index in range(count)):
                return f"no record has the feature {schema.image_key!r}"
        return None
    with suppress(CorruptImage), files.explained(f"read {catalog.path}"):
        with files.reader(catalog.shards[0].path, buffered=False) as file:
            features = proto.parse(framing.first_record(file))
        if schema.image_key not in features:
            return f"the first record has no feature {schema.image_key!r}"
        for label, text in schema.labels(features).items():
            if text not in (None, catalog.classes.name_of(label)):
                return f"the first record calls label {label} {text!r}"
        try:
            height, width, channels = schema.image(features).shape
        except CorruptImage as error:
            return f"by its layout, the first record is corrupt ({error})"
        sizes = [size for size, _ in sizings(schema.history)]
        if channels > schema.channels or (sizes and sizes[-1] != (height, width)):
            return f"the first image is {height} × {width} × {channels}"
    return None
