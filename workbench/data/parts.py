"""Which part of a dataset trains and which is scored, with a note on whatever that leaves out."""

from typing import NamedTuple

import numpy as np

from workbench.data.class_map import NO_CLASS
from workbench.data.dataset import Dataset
from workbench.data.splits import UNSPLIT, split_number
from workbench.errors import WorkbenchError, check_choice, counted, listed


class Part(NamedTuple):
    data: Dataset
    notes: list[str]


def training_part(data: Dataset) -> Part:
    """The train split, or else what has no split. A held-out split serves only if there is nothing else."""
    check_images(data)
    splits = data.splits
    if not splits.keys() - {"train"}:
        return _part(data, data)
    if "train" in splits:
        return _part(data, splits["train"])
    return _part(data, data._unsplit() or next(iter(splits.values())))


def evaluation_part(data: Dataset, split: str | None = None) -> Part:
    """The split of that name, or "all". By default the validation split, else the test split, else everything."""
    check_images(data)
    splits = data.splits
    if split is not None:
        check_choice("split", split, [*splits, "all"])
        return _part(data, splits.get(split, data))
    return _part(data, splits.get("validation") or splits.get("test") or data)


def left_out(data: Dataset, *used: Dataset) -> list[str]:
    """What a job passes over that the user would not expect it to. The other splits of a whole dataset are expected."""
    source, indices, notes = data._catalog, data.indices, []
    unused = indices[~np.isin(indices, np.concatenate([part.indices for part in used]))]
    names = " and ".join(dict.fromkeys(name for part in used for name in part.splits or ["unsplit"]))
    if data._origin.selections and len(unused):
        notes.append(
            f"Left out {len(unused):,} of the {len(indices):,} selected examples, to use only the {names} ones."
        )
    elif "train" in names and (loose := int((source.splits[unused] == UNSPLIT).sum())):
        notes.append(f"Left out {counted(loose, 'example')} of no split. wb.convert shares them out.")
    if faults := data._faults:
        name, reason = faults[0]
        notes.append(f"Left out {len(faults):,} that cannot be used, such as {name}: {reason}.")
    return notes


def is_held_out(data: Dataset) -> np.ndarray:
    """For each example, whether it is in a validation or test split."""
    return data._catalog.splits[data.indices] > split_number("train")


def check_images(data: Dataset) -> None:
    if not len(data):
        where = "this selection from " if data._origin.selections else ""
        raise WorkbenchError(f"There are no examples in {where}{data.path}. Choose others.")
    if not data._has_images:
        raise WorkbenchError(
            f"No images were found in {data.path}.", advice="If it has some, open it with {image_key=} and {shape=}."
        )


def check_one_label_each(data: Dataset) -> None:
    source, indices = data._catalog, data.indices
    if source.schema.box_keys and source.schema.carried is not None:
        for example in data.select(source.class_indices[indices] == NO_CLASS):
            if example.boxes:
                raise WorkbenchError(
                    f"{data.path} has images with boxes of several classes, such as {source.name(example.index)}, and "
                    "a classifier takes one label an image. To go on with the others, use "
                    "data.select(example.index for example in data if example.class_name)."
                )
    if len(found := indices[np.isin(indices, list(source.several))]):
        names = listed(source.classes.names[place] for place in source.several[int(found[0])])
        raise WorkbenchError(
            f"{data.path} has {counted(len(found), 'example')} with several labels, such as {source.name(found[0])} "
            f"({names}), and a classifier takes one label an image. To go on with the others, use "
            "data.select(example.index for example in data if example.class_name)."
        )


def selected_split(data: Dataset) -> str | None:
    """Return the split that the user picked by name, as in `data.splits["train"][:10]`."""
    names = [selection.value for selection in data._origin.selections if selection.kind == "split"]
    return names[-1] if names else None


def _part(data: Dataset, used: Dataset) -> Part:
    return Part(used, left_out(data, used))
