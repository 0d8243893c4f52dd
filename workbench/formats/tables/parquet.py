"""Parquet tables, and the images that Hugging Face's tables keep in a column, read in place."""

import json
import threading
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import Any

from workbench._util import capacity, files
from workbench.errors import CorruptImage, WorkbenchError, import_extra
from workbench.formats.archives import Archive
from workbench.formats.inventory import Inventory
from workbench.formats.options import Column
from workbench.formats.tables.table import Table
from workbench.formats.tree import Tree
from workbench.image import codec

MAX_ROW_GROUP = 4 << 30  # bytes. Parquet is read a group of rows at a time
_CACHE_BYTES = 256 << 20
_CACHE: OrderedDict[tuple[Any, ...], Any] = OrderedDict()  # the row groups that were read last
_LOCK = threading.Lock()


class _ImageColumn(Archive):
    """The images in one column of a Parquet file. Its members are named by their row numbers."""

    def __init__(self, tree: Tree, name: str, column: str, row_counts: list[int]) -> None:
        super().__init__(tree.path if files.is_file(tree.path) else tree.path / name)
        self._tree = tree
        self._name = name
        self._column = column
        self._starts = [0, *accumulate(row_counts)]
        self.sizes = dict.fromkeys(map(str, range(self._starts[-1])), 0)

    def read(self, member: str, most: int) -> bytes:
        group = bisect_right(self._starts, int(member)) - 1
        key = str(self.path), self._name, self.stamp, self._column, group
        with _LOCK:
            if key not in _CACHE:
                with _opened(self._tree, self._name) as file:
                    if files.stamp(self.path) != self.stamp:
                        raise files.stale(self.path)
                    _CACHE[key] = file.read_row_group(group, [self._column]).column(0)
            _CACHE.move_to_end(key)
            while len(_CACHE) > 1 and sum(cells.nbytes for cells in _CACHE.values()) > _CACHE_BYTES:
                _CACHE.popitem(last=False)
            data = _bytes_in(_CACHE[key][int(member) - self._starts[group]])
        if not data:
            raise CorruptImage("its row holds no image")
        return data[:most]


def read(inventory: Inventory, name: str) -> Table:
    """Read a table. Images that are stored in the file are added to the tree."""
    tree = inventory.tree
    path_column = inventory.options.path_column
    with _opened(tree, name) as file:
        schema = file.schema_arrow
        row_groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
        row_count = file.metadata.num_rows
        capacity.check_rows(row_count, name)
        if any(group.total_byte_size > MAX_ROW_GROUP for group in row_groups):
            raise WorkbenchError(
                f"{name} has a group of rows over the limit of {files.byte_size(MAX_ROW_GROUP)}. Write it again with "
                "a smaller row_group_size."
            )
        first_row = next(file.iter_batches(1), None)
        image_keys = [key for key in schema.names if first_row and codec.is_image(_bytes_in(first_row[key][0]))]
        columns = file.read([key for key in schema.names if key not in image_keys]).to_pydict()
        image_key = path_column if path_column in image_keys else next(iter(image_keys), None)
        paths = _stored_paths(file, image_key) if image_keys else []
    class_names = _class_names(schema.metadata)
    for key in class_names.keys() & columns.keys():
        by_label = dict(enumerate(class_names[key]))
        columns[key] = [by_label.get(label, label) if isinstance(label, int) else label for label in columns[key]]
    if image_keys:
        images = _ImageColumn(tree, name, str(image_key), [group.num_rows for group in row_groups])
        # The stored names are used only if every row has one, and no other row or file has the same.
        if not all(paths) or len({path for path in paths if not tree.is_packed(path)}) < row_count:
            paths = [f"{name}#{row}" for row in images.sizes]
        for row, path in zip(images.sizes, paths, strict=True):
            tree.add(path, images, row)
        further_images = {key: ["{an image}"] * row_count for key in image_keys if key != image_key}
        columns = {image_key: paths, **columns, **further_images}
    else:
        for key in columns:  # an image may be {"path": …} with no bytes
            with suppress(TypeError, KeyError):
                columns[key] = [cell["path"] for cell in columns[key]]
    table = Table.of_columns(name, columns)
    table.embedded = paths
    table.first_image = _bytes_in(first_row[image_key][0]) if first_row and image_keys else b""
    table.class_orders = {index: class_names[key] for index, key in enumerate(table.header) if key in class_names}
    return table


def _bytes_in(cell: Any) -> bytes:
    """Return the bytes that a cell holds, either bare or as {"bytes": …, "path": …}. Other cells hold none."""
    value = cell.as_py()
    data = value.get("bytes") if isinstance(value, dict) else value
    return data if isinstance(data, bytes) else b""


def _stored_paths(file: Any, key: Column) -> list[Any]:
    """Read the file names in a column of images, if it has them, without reading the images."""
    fields = getattr(file.schema_arrow.field(key).type, "fields", ())
    if not any(field.name == "path" for field in fields):
        return []
    return [cell and cell["path"] for cell in file.read([f"{key}.path"]).column(0).to_pylist()]


def _class_names(metadata: Any) -> dict[str, list[str]]:
    """Return the class names of each column for which Hugging Face's metadata has them."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return {
            key: list(map(str, feature["names"]))
            for key, feature in features.items()
            if isinstance(feature, dict) and "names" in feature
        }
    return {}


@contextmanager
def _opened(tree: Tree, name: str) -> Iterator[Any]:
    pyarrow = import_extra("pyarrow", "parquet", name)
    parquet = import_extra("pyarrow.parquet", "parquet", name)
    with files.explained(f"read {tree.path / name}"), tree.open(name) as file:
        try:
            yield parquet.ParquetFile(file)
        except pyarrow.ArrowException as error:
            raise WorkbenchError(f"{name} is not a valid Parquet file: {error} Copy or download it again.") from error
