"""Groups of flags. Each field is a flag, and its line in the docstring is its help."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter, Token


def _whole(_: type, tokens: Sequence[Token]) -> int:
    return int(tokens[-1].value)  # the library would round 1.5


def _sides(_: type, tokens: Sequence[Token]) -> int | tuple[int, ...]:
    parts = re.split("[x,]", tokens[-1].value.lower())
    if not all(part.strip().isdecimal() for part in parts):
        raise ValueError("Give a size such as 224 or 32x32x3.")
    return tuple(map(int, parts)) if len(parts) > 1 else int(parts[0])


def _column(_: type, tokens: Sequence[Token]) -> int | str:
    return int(tokens[-1].value) if tokens[-1].value.isdecimal() else tokens[-1].value


def _group_column(type_: type, tokens: Sequence[Token]) -> int | str:
    return False if tokens[-1].value.lower() == "false" else _column(type_, tokens)


def _columns(_: type, tokens: Sequence[Token]) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for token in tokens for part in token.value.split(",")]


def _range(_: type, tokens: Sequence[Token]) -> tuple[float, ...]:
    return tuple(map(float, re.split("[,:]", tokens[-1].value)))


def _names(_: type, tokens: Sequence[Token]) -> list[str] | str:
    text = tokens[-1].value
    return text.split(",") if "," in text and not os.path.exists(text) else text


Whole = Annotated[int | None, Parameter(converter=_whole)]
Sides = Annotated[str | None, Parameter(converter=_sides)]
Column = Annotated[str | None, Parameter(converter=_column)]
Switch = Annotated[bool | None, Parameter(negative_bool="no-")]
Words = Annotated[str, Parameter(allow_leading_hyphen=True)]  # with the flags that are another program's


@Parameter(name="*", group="How the source is read")
@dataclass(frozen=True, kw_only=True)
class Reading:
    """
    Args:
        format: For a folder: folders, filenames, tables, coco, voc, yolo, masks, webdataset or unlabelled.
        class_names: A file of names, or names with commas between them.
        image_key: For records: the image's feature.
        label_key: For records: the label's feature.
        shape: Of bare pixels, as HxWxC.
        dtype: Of bare pixels in records.
        channels_first: A plane for each color.
        root: For a table: the images' folder.
        path_column: For a table: a header, or a number from 0.
        label_column: For a table: a header, or a number from 0.
        split_column: For a table: a header, or a number from 0.
        group_column: Examples that agree in it stay in one split: a column, a feature, folder, or False for no groups.
        keep_columns: For a table: headers, with commas between them.
        label_bytes: For .bin files: 0, 1 or 2.
        label_index: For .bin files: 0 is CIFAR-100's coarse label.
    """

    format: str | None = None
    class_names: Annotated[str | None, Parameter(converter=_names)] = None
    image_key: str | None = None
    label_key: str | None = None
    shape: Sides = None
    dtype: str | None = None
    channels_first: Switch = None
    root: str | None = None
    path_column: Column = None
    label_column: Column = None
    split_column: Column = None
    group_column: Annotated[str | None, Parameter(converter=_group_column)] = None
    keep_columns: Annotated[str | None, Parameter(converter=_columns)] = None
    label_bytes: Whole = None
    label_index: Whole = None


@Parameter(name="*", group="What is written")
@dataclass(frozen=True, kw_only=True)
class Writing:
    """
    Args:
        train_size: By default 0.8.
        test_size: By default 0, and records keep their test split.
        seed: Of the split and the order.
        size: One side, or HxW.
        fit: crop, pad or stretch. By default pad for images with boxes or masks, else crop.
        encoding: keep (default), jpeg, png or raw.
        layout: imagenet (default), simple, or keep for records as they are.
        value_range: Black and white in deep pixels, as LOW,HIGH.
        shards: Files for the largest split.
        decisions: A file of examples to drop or relabel.
        skip_bad: Leave corrupt files out instead of stopping.
        overwrite: Replace a dataset in OUT.
        workers: By default one for each core.
    """

    train_size: float | None = None
    test_size: float | None = None
    seed: Whole = None
    size: Sides = None
    fit: str | None = None
    encoding: str | None = None
    layout: str | None = None
    value_range: Annotated[str | None, Parameter(converter=_range, allow_leading_hyphen=True)] = None
    shards: Whole = None
    decisions: str | None = None
    skip_bad: bool = False
    overwrite: bool = False
    workers: Whole = None


@Parameter(name="*", group="Training")
@dataclass(frozen=True, kw_only=True)
class Training:
    """
    Args:
        model: small (default), resnet or pretrained.
        preset: For pretrained: a keras-hub preset or a folder.
        patience: Stop after so many epochs without a better validation accuracy.
        devices: Such as GPU:1, or CPU:0 to do without a GPU. Give it again for each further one.
        mixed_precision: By default on for NVIDIA GPUs.
        xla: Compile the model. By default on where that pays.
    """

    model: str | None = None
    preset: str | None = None
    epochs: Whole = None
    batch_size: Whole = None
    learning_rate: float | None = None
    patience: Whole = None
    seed: Whole = None
    balance_classes: bool = False
    fine_tune: bool = False
    resume: bool = False
    overwrite: bool = False
    tensorboard: bool = False
    devices: Annotated[list[str] | None, Parameter(negative=())] = None
    mixed_precision: Switch = None
    xla: Switch = None


@Parameter(name="*", group="Running the model")
@dataclass(frozen=True, kw_only=True)
class Answering:
    """
    Args:
        tta: Test-time augmentation: average over the image and so many views from the training recipe.
        devices: Such as GPU:1, or CPU:0 to do without a GPU.
        xla: Compile the model. By default on where that pays.
    """

    tta: Whole = None
    devices: str | None = None
    xla: Switch = None


def given(flags: object) -> dict[str, Any]:
    """A flag that is left out is not passed on, so the function's default holds."""
    return {name: value for name, value in vars(flags).items() if value is not None}


def as_flag(name: str, value: str) -> str:
    """A setting, as the command line takes it."""
    value = "HxWxC" if name == "shape" and value else value.strip('"').removeprefix("True")
    return f"--{name.replace('_', '-')} {value}".strip()
