"""Questions before a conversion drops images, or stores them with no labels. Opening such a dataset asks nothing."""

from workbench.data.dataset import Dataset
from workbench.data.origin import Variable
from workbench.data.splits import is_split_name
from workbench.errors import Choice, WorkbenchError, listed
from workbench.formats import folder_doubts
from workbench.formats.image_files import FileCatalog
from workbench.formats.inventory import Inventory
from workbench.formats.names import folders_of
from workbench.formats.options import ReadOptions
from workbench.formats.registry import FORMATS
from workbench.tfrecord.catalog import RecordCatalog


def check_convertible(parts: list[Dataset], *, is_copy: bool) -> None:
    """Ask about the datasets that are to be merged and converted."""
    for data in [] if is_copy else parts:
        _check_frames(data)
    unlabelled = list(filter(_lacks_labels, parts))
    if not unlabelled:
        return
    data = unlabelled[0]
    options = ReadOptions.of(**data._call.options)
    subfolders = folders_of(str(name) for part in unlabelled for name in part._filenames)
    if len(unlabelled) > 1 and all(not folder or is_split_name(folder) for folder in subfolders):
        arguments = [part._call.argument for part in unlabelled]
        with options.asking_about(arguments if len(unlabelled) == len(parts) else Variable("sources")):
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
