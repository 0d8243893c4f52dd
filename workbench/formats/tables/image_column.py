"""Which of a table's columns names the images, and which image each row means."""

import re
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from workbench.errors import listed
from workbench.formats.finder import the_one
from workbench.formats.inventory import Inventory
from workbench.formats.masks import look_like_masks
from workbench.formats.names import base_name, folder_of, preferred
from workbench.formats.tables.table import INDEX_HEADER, LABEL_HEADER, PATH_HEADER, PROBE, Table, image_counts
from workbench.formats.tree import has_image_suffix


class ImageRows(NamedTuple):
    table: Table  # with only the rows that name an image
    paths: list[str]  # of each of these rows
    path_index: int
    mask_index: int | None
    faults: list[tuple[str, object]]  # the other rows, each with the reason


def find(inventory: Inventory, table: Table) -> ImageRows:
    if table.embedded:
        return ImageRows(table, list(table.embedded), 0, None, [])
    counts = image_counts((row[: len(table.header)] for row in table.rows), inventory.finder)
    mask_index = _mask_column(inventory, table, counts)
    path_index = table.find(inventory.options.path_column)
    if path_index is None:
        path_index = _path_column(inventory, table, counts, mask_index)
    paths = {}
    faults: list[tuple[str, object]] = []
    for number, images in enumerate(_candidates(inventory, table, path_index)):
        try:
            paths[number] = the_one(images)
        except ValueError as error:
            faults.append((name_of_row(table, number, path_index), error))
    table = replace(table, rows=[table.rows[n] for n in paths], lines=[table.lines[n] for n in paths])
    return ImageRows(table, list(paths.values()), path_index, None if mask_index == path_index else mask_index, faults)


def name_of_row(table: Table, number: int, path_index: int) -> str:
    return f"{table.rows[number][path_index]} (line {table.lines[number]} of {base_name(table.name)})"


def _mask_column(inventory: Inventory, table: Table, counts: dict[int, int]) -> int | None:
    """Find a column of files that is called a mask, or else the only one of several whose images look like masks."""
    columns = [index for index in range(len(table.header)) if _has_suffixes(table, index)]
    named = [index for index in columns if re.match("(?i)mask|segmentation", table.header[index])]
    if not named and len(counts) > 1:
        samples = {index: inventory.finder.choose(table.column(index)[:8], table.name) for index in columns}
        named = [index for index in columns if look_like_masks(inventory.tree, list(chain(*samples[index])))]
    return named[0] if named and named != list(counts) else None


def _path_column(inventory: Inventory, table: Table, counts: dict[int, int], mask_index: int | None) -> int:
    """Choose among the columns that name images. Labels and row numbers may do so by chance."""
    header = table.header
    named = [index for index, title in enumerate(header) if title and PATH_HEADER.fullmatch(title)]
    numbering = [index for index in counts if any(header) and INDEX_HEADER.fullmatch(header[index])]
    others = {mask_index, *filter(table.is_numeric, numbering)}
    columns = [index for index in counts if index not in others and not LABEL_HEADER.fullmatch(header[index])]
    columns = columns or named[:1] or list(counts)
    columns = preferred(
        columns,
        lambda index: 2 * counts.get(index, 0) >= max(counts.values()),
        partial(_has_suffixes, table),
        named.__contains__,
        lambda index: len(set(table.column(index))) == len(table.rows),
    )
    candidates = inventory.finder.candidates
    if any(
        candidates(row[index]) != candidates(row[columns[0]]) for row in table.rows[:PROBE] for index in columns[1:]
    ):
        raise table.question(f"is ambiguous: its path column could be {table.titles(columns)}.", "path_column", columns)
    return columns[0]


def _candidates(inventory: Inventory, table: Table, path_index: int) -> list[list[str]]:
    """Return the images that each row may mean. Among namesakes, the row's other cells may name its folders."""
    finder = inventory.finder
    cells = table.column(path_index)
    matches = finder.choose(cells, table.name)
    for number in (number for number, images in enumerate(matches) if len(images) > 1):
        for folder in table.rows[number] * 2:
            if folder.casefold() in finder.folder_names and finder.candidates(f"{folder}/{cells[number]}"):
                cells[number] = f"{folder}/{cells[number]}"
    if cells != table.column(path_index):
        matches = finder.choose(cells, table.name)
    namesakes = [images for images in matches if len(images) > 1]
    if len(namesakes) > len(matches) / 2:
        folders = {f"The images in {folder_of(path)!r}": [folder_of(path) or path] for path in namesakes[0]}
        problem = f"the rows of {table.name} fit images in several folders, such as {listed(namesakes[0], 3)}."
        raise inventory.question(problem, *inventory.one_of(folders))
    return matches


def _has_suffixes(table: Table, index: int) -> bool:
    return any(has_image_suffix(row[index]) for row in table.rows[:PROBE])
