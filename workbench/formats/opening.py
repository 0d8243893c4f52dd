"""The last step in reading any layout of image files: from its listing to a source."""

from workbench.data import group_finding
from workbench.data.group_finding import FOLDER, GroupColumn
from workbench.formats.image_files import FileCatalog
from workbench.formats.listing import Listing
from workbench.formats.tree import Tree

_MOST_ENCODINGS = 3  # guesses that are shown, since there may be a text file for each image


def open_listing(tree: Tree, listing: Listing, group_column: GroupColumn = None) -> FileCatalog:
    """Make a source with normalized class names, and with the groups that are asked for or found."""
    listing.normalize_class_names()
    source = FileCatalog(tree, listing)
    source.guesses += tree.guesses[:_MOST_ENCODINGS]
    source.group_columns = _group_columns(source)
    if group_column is not None:
        source.choose_groups(group_column)
    elif not any(item.group for item in source.items):
        source.guess_groups()
    return source


def _group_columns(source: FileCatalog) -> dict[str, group_finding.Groups]:
    titles = dict.fromkeys(title for item in source.items for title in item.group_cells or ())
    columns = {title: [(item.group_cells or {}).get(title) for item in source.items] for title in titles}
    folders = group_finding.folder_groups(source.filenames, source.classes.names)
    if any(folders):
        columns[FOLDER] = folders
    return columns
