"""Questions before a conversion drops images or labels, or stores none. Opening such a dataset asks nothing."""

from contextlib import suppress
from itertools import accumulate

from workbench.data.dataset import Dataset
from workbench.errors import Choice, CorruptImage, WorkbenchError, listed
from workbench.formats import folder_doubts
from workbench.formats.globs import are_class_folders
from workbench.formats.image_files import FileCatalog
from workbench.formats.inventory import Inventory
from workbench.formats.names import spread
from workbench.formats.options import ReadOptions
from workbench.formats.registry import FORMATS
from workbench.tfrecord.catalog import RecordCatalog

_MOST_COMPARED = 50  # record files


def check_convertible(parts: list[Dataset], *, is_copy: bool) -> None:
    """Ask about the datasets that are to be merged and converted."""
    if not is_copy:
        for data in parts:
            _check_frames(data)
            _check_one_schema(data)
    unlabelled = list(filter(_lacks_labels, parts))
    if not unlabelled:
        return
    # The printed calls are for the whole list, unless their `format` would change the parts that have labels.
    unlabelled = unlabelled if len(unlabelled) == len(parts) else unlabelled[:1]
    data = unlabelled[0]
    options = ReadOptions.of(**data._call.options)
    if len(parts) > 1 and are_class_folders([part.path for part in unlabelled], is_asked=True):
        arguments = [part._call.argument for part in unlabelled]
        with options.asking_about(arguments if len(arguments) > 1 else arguments[0]):
            raise WorkbenchError(
                f"Nothing labels the images in {listed((str(part.path) for part in unlabelled), 3)}.",
                choices=[
                    Choice("Each folder is a class", {"format": "folders"}),
                    Choice("Read them with no labels", {"format": "unlabelled"}),
                ],
            )
    with options.asking_about(data._call.argument):
        raise folder_doubts.question(
            Inventory(data._catalog.tree, options),  # type: ignore[attr-defined]
            "the images are not in class folders, and nothing else labels them. Try the folder above this one, or "
            "put a table of labels beside the images.",
        )


def _lacks_labels(data: Dataset) -> bool:
    """Tell whether no labels were found for some image files, and the user has not said that there are none."""
    function, _, options = data._call
    is_unlabelled = isinstance(data._catalog, FileCatalog) and data._catalog.format == FORMATS["unlabelled"].title
    return is_unlabelled and function == "open_dataset" and not options.get("format")


def _check_one_schema(data: Dataset) -> None:
    """Refuse record files of which some keep their image or label under another name, as `target` for `label`."""
    catalog = data._catalog
    if not isinstance(catalog, RecordCatalog) or catalog.manifest is not None:
        return
    needed = {catalog.schema.image_key, catalog.schema.label_key} - {None}
    starts = accumulate((shard.count for shard in catalog.shards), initial=0)
    keys_of = {}  # the features in each file's first record
    for shard, start in spread(list(zip(catalog.shards, starts, strict=False)), _MOST_COMPARED):
        if shard.count and shard.split != "test":  # a test split often has IDs in place of labels
            with suppress(CorruptImage):
                keys_of[shard.path] = set(catalog.features(start))
    usual_keys = set().union(*(keys for keys in keys_of.values() if needed <= keys))
    for path, keys in keys_of.items():
        if usual_keys and needed - keys and keys - usual_keys:
            raise WorkbenchError(
                f"{path} has {listed(sorted(keys - usual_keys), 3)} where other files have "
                f"{listed(sorted(needed - keys, key=str))}. List the files as separate sources, so that each is read "
                "by its own features.",
                advice='To copy the records as they are, give {layout="keep"}.',
            )


def _check_frames(data: Dataset) -> None:
    catalog = data._catalog
    _, argument, options = data._call
    if not isinstance(catalog, RecordCatalog) or catalog.frame_count <= 1 or options.get("image_key"):
        return
    key = catalog.schema.image_key
    with ReadOptions.of(**options).asking_about(argument):
        raise WorkbenchError(
            f"A record in {data.path} has up to {catalog.frame_count} images in {key!r}, but an example has only one.",
            advice='To copy the records as they are, give {layout="keep"}.',
            choices=[Choice("Take the first image of each", {"image_key": key})],
        )
