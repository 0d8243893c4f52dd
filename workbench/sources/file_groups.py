"""The groups of images that are files: from a table's columns, or from the folders that they lie in."""

from workbench.data import group_finding
from workbench.data.group_finding import FOLDER, GroupColumn
from workbench.sources.image_files import FileSource


def find_groups(source: FileSource, group_column: GroupColumn = None) -> FileSource:
    """Collect the columns that may hold groups, and choose among them. Returns the same source."""
    titles = dict.fromkeys(title for item in source.items for title in item.group_cells or ())
    columns = {title: [(item.group_cells or {}).get(title) for item in source.items] for title in titles}
    folders = group_finding.folder_groups(source.filenames, source.classes.names)
    if any(folders):
        columns[FOLDER] = folders
    source.group_columns = columns
    if group_column is not None:
        source.choose_groups(group_column)
    elif not any(item.group for item in source.items):
        source.guess_groups()
    return source
