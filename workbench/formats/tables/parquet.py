"""Parquet tables, and the images that Hugging Face's keep in a column, read in place."""

import json
import threading
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import Any

from workbench._util import capacity, files
from workbench.errors import CorruptImage, WorkbenchError
from workbench.formats.archives import Archive
from workbench.formats.finder import Finder
from workbench.formats.tables import cells, formats
from workbench.formats.tables.cells import Column, Table
from workbench.formats.tree import Tree
from workbench.image import codec

MAX_ROW_GROUP = 4 << 30  # bytes. Parquet is read a group of rows at a time
_KEPT_BYTES = 256 << 20
_LOCK = threading.Lock()
_KEPT: OrderedDict[tuple[Any, ...], Any] = OrderedDict()  # the row groups that were read last


class _Images(Archive):
    """Its members are the rows' numbers."""

    def __init__(self, tree: Tree, name: str, column: str, counts: list[int]) -> None:
        super().__init__(tree.path if files.is_file(tree.path) else tree.path / name)
        self._tree, self._name, self._column, self._starts = tree, name, column, [0, *accumulate(counts)]
        self.sizes = dict.fromkeys(map(str, range(self._starts[-1])), 0)

    def read(self, member: str, most: int) -> bytes:
        number = bisect_right(self._starts, int(member)) - 1
        key = str(self.path), self._name, self.stamp, self._column, number
        with _LOCK:
            if key not in _KEPT:
                with _opened(self._tree, self._name) as file:
                    if files.stamp(self.path) != self.stamp:
                        raise files.stale(self.path)
                    _KEPT[key] = file.read_row_group(number, [self._column]).column(0)
            _KEPT.move_to_end(key)
            while len(_KEPT) > 1 and sum(one.nbytes for one in _KEPT.values()) > _KEPT_BYTES:
                _KEPT.popitem(last=False)
            cell = _KEPT[key][int(member) - self._starts[number]].as_py()
        if not (data := cell["bytes"] if isinstance(cell, dict) else cell):
            raise CorruptImage("its row holds no image")
        return bytes(data[:most])


def read(tree: Tree, name: str, finder: Finder, path_column: Column) -> Table | None:
    """Images that lie in the file are added to the tree."""
    with _opened(tree, name) as file:
        schema, groups = file.schema_arrow, [file.metadata.row_group(n) for n in range(file.num_row_groups)]
        capacity.check_rows(file.metadata.num_rows, name)
        if any(group.total_byte_size > MAX_ROW_GROUP for group in groups):
            raise WorkbenchError(
                f"{name} has a group of rows past the limit of {files.byte_size(MAX_ROW_GROUP)}. "
                "Write it again with a smaller row_group_size."
            )
        first = next(file.iter_batches(1), None)
        embedded = [key for key in schema.names if first and _is_image(first.column(key)[0].as_py())]
        plain = [key for key in schema.names if key not in embedded]
        columns = file.read(plain).to_pydict() if plain else {}
        chosen = path_column if path_column in embedded else next(iter(embedded), None)
        has_paths = chosen is not None and "path" in [
            field.name for field in getattr(schema.field(chosen).type, "fields", ())
        ]
        paths = (
            [cell and cell["path"] for cell in file.read([f"{chosen}.path"]).column(0).to_pylist()] if has_paths else []
        )
    orders = _class_names(schema.metadata or {})
    for key in orders.keys() & columns.keys():
        named = dict(enumerate(orders[key]))
        columns[key] = [named.get(label, label) if isinstance(label, int) else label for label in columns[key]]
    nested = [key for key in plain if any(isinstance(cell, dict | list | bytes) for cell in columns[key][:100])]
    if chosen is None:
        for key in nested:  # an image that is a path alone
            with suppress(TypeError, KeyError):
                columns[key] = [cell["path"] for cell in columns[key]]
        table = cells.from_columns(name, columns, finder, path_column)
    else:
        images = _Images(tree, name, str(chosen), [group.num_rows for group in groups])
        is_named = all(paths) and len({path for path in paths if not tree.is_packed(path)}) == len(images.sizes)
        names = paths if is_named else [f"{name}#{row}" for row in images.sizes]
        for row, image_name in enumerate(names):
            tree.add(image_name, images, str(row))
        others = [key for key in embedded if key != chosen] + nested
        columns = {chosen: names, **columns, **{key: ["…"] * len(names) for key in others}}
        rows = [
            (line, list(map(formats.as_cell, row))) for line, row in enumerate(zip(*columns.values(), strict=True), 1)
        ]
        table = Table(name, list(map(str, columns)), rows, 0, nested=[list(columns).index(key) for key in others])
        table.exact = names
    if table:
        table.orders = {at: orders[title] for at, title in enumerate(table.header) if title in orders}
    return table


def _is_image(cell: object) -> bool:
    data = cell.get("bytes") if isinstance(cell, dict) else cell
    return isinstance(data, bytes) and codec.is_image(data)


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return {
            key: list(map(str, one["names"]))
            for key, one in features.items()
            if isinstance(one, dict) and "names" in one
        }
    return {}


@contextmanager
def _opened(tree: Tree, name: str) -> Iterator[Any]:
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError:
        raise WorkbenchError(
            f'{name} needs the parquet extra. Run pip install ".[parquet]" in the workbench folder.'
        ) from None
    with files.explained(f"read {tree.path / name}"), tree.open(name) as file:
        try:
            yield parquet.ParquetFile(file)
        except pyarrow.ArrowException as error:
            raise WorkbenchError(f"{name} is not a valid Parquet file: {error} Copy or download it again.") from error
