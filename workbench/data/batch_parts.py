"""Which examples go into batches for another library's training loop. Training and evaluation never share a family."""

from workbench._util.progress import say
from workbench.data import parts
from workbench.data.class_map import NO_CLASS
from workbench.data.dataset import Dataset
from workbench.data.holding_out import Pool, held_out_beside
from workbench.data.planner import check_groups
from workbench.data.splits import is_split_name, split_names
from workbench.errors import WorkbenchError, check_choice, counted, warn

_SEED = 0  # of the held-out fifth, which must be the same in every call


def for_training(data: Dataset, split: str | None) -> Dataset:
    """Return the split of that name, or by default the examples to train on."""
    parts.check_images(data)
    if split is not None and split != "train":
        return _named(data, split)
    if _needs_holding_out(data):
        return _held_out(data, "train")
    part = parts.training_part(data)
    name = _only_split(part.data)
    if name in ("validation", "test") and parts.selected_split(data) != name:
        raise WorkbenchError(
            f"{data.path} has only held-out images, and eval_batches gives those too.",
            advice='To train on them all the same, give {split="all"}.',
        )
    return without_relatives(part)


def for_evaluation(data: Dataset, split: str | None) -> Dataset:
    """Return the split of that name, or by default the validation split, else the test split."""
    parts.check_images(data)
    if split is not None:
        return _named(data, split)
    if _needs_holding_out(data):
        return _held_out(data, "validation")
    part = parts.evaluation_part(data)
    if _only_split(part.data) not in ("validation", "test") and parts.selected_split(data) != "train":
        raise WorkbenchError(
            f"These images of {data.path} are in no validation or test split, and train_batches gives them too.",
            advice='If the model does not train on them, give {split="all"}. Otherwise split them with wb.convert.',
        )
    return _labelled(part)


def without_relatives(part: parts.Part) -> Dataset:
    """Return the labelled examples of a part. For training, leave out the families that the dataset holds out."""
    data = _labelled(part)
    others = held_out_beside(data)
    if not others or parts.is_held_out(data).any():
        return data
    check_groups(data._catalog)
    pool = Pool(data, None, others, None)
    for note in pool.notes():
        warn(note)
    return data if pool.is_unrelated.all() else data.select(pool.is_unrelated)


def _named(data: Dataset, split: str) -> Dataset:
    if _needs_holding_out(data):
        check_choice("split", split, ("train", "validation", "all"))
        if split != "all":
            return _held_out(data, split)
    return _labelled(parts.evaluation_part(data, split))


def _needs_holding_out(data: Dataset) -> bool:
    """Tell whether a dataset has no splits at all. A selection is left whole, as it may be the user's own split."""
    return not data.splits and not data._origin.selections and _only_split(data) is None


def _only_split(data: Dataset) -> str | None:
    """Return the split that some examples make up. A folder such as `photos/test` says so by its name."""
    if data.splits:
        return next(iter(data.splits))
    name = data.path.name
    return split_names([name])[name] if is_split_name(name) else None


def _held_out(data: Dataset, split: str) -> Dataset:
    check_groups(data._catalog)
    data = _labelled(parts.training_part(data))
    is_held = Pool(data, None, [], None).hold_out(_SEED)
    part = data.select(is_held if split == "validation" else ~is_held)
    if not len(part):
        raise WorkbenchError(
            f"{data.path} has no splits, and too few distinct images to hold any out.",
            advice='If the model does not train on them, give {split="all"}.',
        )
    say(
        None,
        f"{data.path} has no splits, so a fifth is held out for eval_batches. These batches have {len(part):,} of "
        f'its {len(data):,} images. split="all" gives them all.',
    )
    return part


def _labelled(part: parts.Part) -> Dataset:
    """Another library's dataset has no place for notes, so they become warnings."""
    data = part.data
    data._check_complete()
    parts.check_one_label_each(data)
    for message in [*part.notes, *data._catalog.doubts]:
        warn(message)
    has_label = data._class_indices != NO_CLASS
    if has_label.all() or not has_label.any():  # images with no labels at all suit self-supervised training
        return data
    warn(f"Left out {counted(int((~has_label).sum()), 'example')} without a label.")
    return data.select(has_label)
