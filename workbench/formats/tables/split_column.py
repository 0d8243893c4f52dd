"""Which of a table's columns gives the splits, and which split each cell stands for."""

import re
from collections import Counter
from collections.abc import Mapping

from workbench.data.splits import SPLITS, is_split_name, split_names
from workbench.formats.inventory import Inventory
from workbench.formats.names import SPLIT_WORDS, stem_of
from workbench.formats.tables.labels import yes_or_no
from workbench.formats.tables.table import LABEL_HEADER, Table

_SPLIT_HEADER = re.compile(r"(.*[ _-])?(split|subset|partition|usage|phase)|(data[ _]?)?set", re.IGNORECASE)
_FLAG_HEADER = re.compile(
    r"(?:is|in|for)[ _-]?(train|training|val|valid|validation|test|testing)([ _-]?(image|img|set|sample|data|split))?",
    re.IGNORECASE,
)


def find(inventory: Inventory, table: Table, free: list[int]) -> int | None:
    stem = stem_of(table.name)
    # train_val_split.txt has splits, and train_split.txt has the labels of one.
    is_split_file = SPLIT_WORDS.search(stem) and len(re.findall(r"train|test|(?<!e)val", stem)) != 1
    is_split_file = len(free) == 1 and (inventory.options.splits_from == table.name or is_split_file)
    for index in reversed(free):
        title = table.header[index]
        cells = set(table.column(index)) - {""}
        is_label = LABEL_HEADER.fullmatch(title)
        if (
            _FLAG_HEADER.fullmatch(title)
            or (_are_codes(cells) and (SPLIT_WORDS.search(title) or (is_split_file and not is_label)))
            or (_SPLIT_HEADER.fullmatch(title) and any(split_names(cells).values()))
            or (sum(map(is_split_name, cells)) > len(cells) / 2 and not is_label)
        ):
            return index
    return None


def meanings(inventory: Inventory, table: Table, index: int | None) -> Mapping[str, str | None]:
    """Return the split that each cell stands for: a word, a yes or a no under `is_train`, or a number."""
    counts = Counter(filter(None, table.column(index)))
    flag = index is not None and _FLAG_HEADER.fullmatch(table.header[index])
    if flag:
        split = split_names([flag[1]])[flag[1]]
        by_answer = {True: split, False: "test" if split == "train" else "train", None: None}
        return dict(zip(counts, map(by_answer.get, yes_or_no(list(counts))), strict=True))
    if not _are_codes(set(counts)):
        return split_names(counts)
    [(commonest, _)] = counts.most_common(1)
    codes = dict.fromkeys([commonest, *sorted(counts)])
    splits = dict(zip(codes, SPLITS if len(codes) == 3 else ("train", "test"), strict=True))
    inventory.note("guess", f"The numbers in {table.name} are taken for these splits: {splits}.")
    return splits


def _are_codes(cells: set[str]) -> bool:
    """Tell whether two or three digits may stand for the splits, as 0, 1 and 2 do in CelebA."""
    return len(cells) > 1 and (cells <= set("012") or cells <= set("123"))
