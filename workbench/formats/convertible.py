"""Questions before a conversion drops images, or stores them with no labels. Opening such a dataset asks nothing."""

from workbench._util import files
from workbench.data.dataset import Dataset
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
    if not is_copy:
        for data in parts:
            _check_frames(data)
    unlabelled = list(filter(_lacks_labels, parts))
    if not unlabelled:
        return
    # The printed calls are for the whole list, unless their `format` would change the parts that have labels.
    unlabelled = unlabelled if len(unlabelled) == len(parts) else unlabelled[:1]
    data = unlabelled[0]
    options = ReadOptions.of(**data._call.options)
    if len(parts) > 1 and all(map(_may_be_class, unlabelled)):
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


def _may_be_class(data: Dataset) -> bool:
    """Tell whether a dataset is a folder with its images directly in it, or in folders such as `train`."""
    subfolders = folders_of(map(str, data._filenames))
    return files.is_folder(data.path) and all(not folder or is_split_name(folder) for folder in subfolders)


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
