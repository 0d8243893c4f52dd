"""Which of a table's columns give the splits, and which split each row is in."""

import re
from collections import Counter

from workbench.data.splits import SPLITS, is_split_name, split_names, split_of
from workbench.errors import Choice, WorkbenchError, brief, listed
from workbench.formats.inventory import Inventory
from workbench.formats.names import SPLIT_WORDS, stem_of
from workbench.formats.tables.labels import yes_or_no
from workbench.formats.tables.table import LABEL_HEADER, Table

RowSplit = str | ValueError | None  # a row's split, its fault, or None if it has no split

_SPLIT_HEADER = re.compile(r"(.*[ _-])?(split|subset|partition|usage|phase)|(data[ _]?)?set", re.IGNORECASE)
_SPLIT = "(training|train|validation|valid|val|testing|test)"
_FLAG_HEADER = re.compile(
    rf"(is|in|for|split|subset|set)[ _-]?{_SPLIT}([ _-]?(image|img|set|sample|data|split))?"
    rf"|{_SPLIT}[ _-]?(flag|set|split)",
    re.IGNORECASE,
)
_BARE_FLAG_HEADER = re.compile(r"train|training|val|validation|test", re.IGNORECASE)
NO_SPLITS = Choice("Use no splits from the table", {"split_column": False})


def find(inventory: Inventory, table: Table, free: list[int]) -> list[int]:
    """Return the one column that names the splits, or the columns with a yes or a no for each split."""
    stem = stem_of(table.name)
    # train_val_split.txt gives the splits, but train_split.txt gives the labels of the training images.
    has_split_filename = SPLIT_WORDS.search(stem) and len(re.findall(r"train|test|(?<!e)val", stem)) != 1
    is_split_file = len(free) == 1 and (inventory.options.splits_from == table.name or has_split_filename)
    for index in reversed(free):
        title = table.header[index]
        cells = set(table.column(index)) - {""}
        is_label = LABEL_HEADER.fullmatch(title)
        has_codes = _are_codes(cells) and (SPLIT_WORDS.search(title) or (is_split_file and not is_label))
        has_split_title = _SPLIT_HEADER.fullmatch(title) and any(split_names(cells).values())
        has_names = sum(map(is_split_name, cells)) > len(cells) / 2 and not is_label
        if has_codes or has_split_title or has_names:
            return [index]

    flags = [index for index in free if _FLAG_HEADER.fullmatch(table.header[index])]
    named_for_splits = [index for index in free if _BARE_FLAG_HEADER.fullmatch(table.header[index])]
    bare_flags = _yes_or_no_columns(table, named_for_splits)
    if len(bare_flags) == 1 and not flags:
        # Alone, `train` may be one of several vehicles, and `test` the result of one.
        is_only_flag_among_others = bare_flags != free and bare_flags == _yes_or_no_columns(table, free)
        is_beside_label = any(map(LABEL_HEADER.fullmatch, table.header)) or is_only_flag_among_others
        return bare_flags if is_beside_label and _is_mostly_train(_of_flags(table, bare_flags)) else []
    return flags + bare_flags


def may_give_split(title: str, cell: str) -> bool:
    """Tell from one cell whether its column is worth searching for the splits."""
    return bool(
        SPLIT_WORDS.search(title) or _SPLIT_HEADER.fullmatch(title) or _flagged_split(title) or is_split_name(cell)
    )


def of_rows(inventory: Inventory, table: Table, columns: list[int]) -> list[RowSplit]:
    """Return each row's split. Ask if cells that name no split leave nothing to train on."""
    if not columns:
        return [None] * len(table.rows)
    cells = table.column(columns[0])
    if _flagged_split(table.header[columns[0]]) and not any(map(is_split_name, set(cells))):
        rows = _of_flags(table, columns)
    else:
        counts = Counter(filter(None, cells))
        meanings = _of_codes(inventory, table, columns[0], counts) if _are_codes(set(counts)) else split_names(counts)
        rows = [(meanings[cell] or _unknown(cell)) if cell else None for cell in cells]
    unknown = [cell for cell, split in zip(cells, rows, strict=True) if isinstance(split, ValueError)]
    if unknown and "train" not in rows:
        raise WorkbenchError(
            f"Column {table.titles(columns)} of {table.name} has {listed(dict.fromkeys(unknown), 4)}, and it is not "
            "clear which splits those are. Write train, validation or test there, or 1 and 0 under `is_train`.",
            choices=[NO_SPLITS],
        )
    title = table.header[columns[0]]
    is_stated = inventory.options.split_column is not None
    if title.lower().endswith("valid") and len(columns) == 1 and not is_stated and not _is_mostly_train(rows):
        raise WorkbenchError(
            f"Column {title!r} of {table.name} may mark the validation split, or only the usable images.",
            choices=[Choice("The validation split", {"split_column": title}), NO_SPLITS],
        )
    return rows


def _yes_or_no_columns(table: Table, columns: list[int]) -> list[int]:
    return [index for index in columns if None not in yes_or_no(table.column(index))]


def _flagged_split(title: str) -> str | None:
    """Return the split that a title such as `is_val` asks about."""
    if not _FLAG_HEADER.fullmatch(title) and not _BARE_FLAG_HEADER.fullmatch(title):
        return None
    [word] = re.findall(_SPLIT, title.lower())
    return split_of(word)


def _is_mostly_train(rows: list[RowSplit]) -> bool:
    return rows.count("train") >= len(rows) / 2


def _of_flags(table: Table, columns: list[int]) -> list[RowSplit]:
    """Give each row the split that it says yes to. A row with no yes is in a split that has no column.

    file,is_train,is_val
    1.jpg,0,1
    2.jpg,0,0
    """
    splits = [_flagged_split(table.header[index]) for index in columns]
    otherwise = next((split for split in ("train", "test", "validation") if split not in splits), None)
    answers = [yes_or_no(table.column(index)) for index in columns]
    rows: list[RowSplit] = []
    for row, row_answers in zip(table.rows, zip(*answers, strict=True), strict=True):
        chosen = [str(split) for split, answer in zip(splits, row_answers, strict=True) if answer]
        if None in row_answers:
            rows.append(_unknown(row[columns[row_answers.index(None)]]))
        elif any(row[index] for index in columns):
            rows.append(max(chosen, key=SPLITS.index, default=otherwise))
        else:
            rows.append(None)
    return rows


def _of_codes(inventory: Inventory, table: Table, index: int, counts: Counter[str]) -> dict[str, str | None]:
    """Give each number a split. Of two, the commoner is train and the other test. Three are the splits in order."""
    codes = sorted(counts)
    [(commonest, _)] = counts.most_common(1)
    splits: dict[str, str | None]
    if len(codes) == 2:
        splits = {code: "train" if code == commonest else "test" for code in codes}
    else:
        splits = dict(zip(codes, SPLITS, strict=True))
    if splits[commonest] != "train" and inventory.options.split_column is None:
        in_order = ", ".join(f"{code} is {split}" for code, split in splits.items())
        raise WorkbenchError(
            f"Column {table.titles([index])} of {table.name} seems to number the splits, but the commonest number is "
            f"{commonest}. If they are in another order, write train, validation and test instead.",
            choices=[Choice(in_order, {"split_column": table.title(index)}), NO_SPLITS],
        )
    inventory.note("guess", f"The numbers in {table.name} are read as these splits: {splits}.")
    return splits


def _are_codes(cells: set[str]) -> bool:
    """Tell whether two or three digits may stand for the splits, as 0, 1 and 2 do in CelebA."""
    return len(cells) > 1 and (cells <= set("012") or cells <= set("123"))


def _unknown(cell: str) -> ValueError:
    return ValueError(f"its split {brief(cell)} is not train, validation or test")
