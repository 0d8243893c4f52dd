"""Groups of flags. Each is a dataclass with a field for each flag, which is None unless the flag is given."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import Field, dataclass, fields, make_dataclass
from typing import Annotated, Any

from cyclopts import Parameter, Token

from workbench._util.options import is_whole
from workbench.conversion.options import ConvertOptions
from workbench.errors import WorkbenchError
from workbench.formats.registry import FORMATS
from workbench.training.options import TrainOptions


def _whole(_: type, tokens: Sequence[Token]) -> int:
    return int(tokens[-1].value)  # the library would round 1.5


def _sides(_: type, tokens: Sequence[Token]) -> int | tuple[int, ...]:
    parts = re.split("[x,]", tokens[-1].value.lower())
    if not all(part.strip().isdecimal() for part in parts):
        raise ValueError("Give a size such as 224 or 32x32x3.")
    return tuple(map(int, parts)) if len(parts) > 1 else int(parts[0])


def _number_or_name(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _column(_: type, tokens: Sequence[Token]) -> int | str:
    return _number_or_name(tokens[-1].value)


def _column_or_false(type_: type, tokens: Sequence[Token]) -> int | str:
    return False if tokens[-1].value.lower() == "false" else _column(type_, tokens)


def _columns(_: type, tokens: Sequence[Token]) -> list[int | str]:
    return [_number_or_name(part) for token in tokens for part in token.value.split(",")]


def _range(_: type, tokens: Sequence[Token]) -> tuple[float, ...]:
    return tuple(map(float, re.split("[,:]", tokens[-1].value)))


def _names(_: type, tokens: Sequence[Token]) -> list[str] | str:
    text = tokens[-1].value
    return text.split(",") if "," in text and not os.path.exists(text) else text


# A flag with a converter is typed Any, because the library checks the converted value against the type.
Whole = Annotated[int | None, Parameter(converter=_whole)]
Sides = Annotated[Any, Parameter(converter=_sides)]
Column = Annotated[Any, Parameter(converter=_column)]
Switch = Annotated[bool | None, Parameter(negative_bool="no-")]
Words = Annotated[str, Parameter(allow_leading_hyphen=True)]  # may include flags meant for another program

# The flag's type for each type of option. Any other option is a `Whole` if `is_whole` says so, and otherwise text.
_FLAG_TYPES: dict[object, object] = {
    bool: bool | None,
    bool | None: Switch,
    float | None: float | None,
    int | Sequence[int] | None: Sides,
    Sequence[float] | None: Annotated[Any, Parameter(converter=_range, allow_leading_hyphen=True)],
    Sequence[str] | None: Annotated[list[str] | None, Parameter(negative=())],
}


def _flags_of(options_class: type, group: str) -> Any:
    """Make a group of flags from those fields of a job's options that have a help."""
    flags = [(option.name, _flag_type(option), None) for option in fields(options_class) if option.metadata.get("help")]
    flags_class = make_dataclass("Flags", flags, frozen=True, kw_only=True)
    flags_class.__module__ = __name__  # the library does not look into classes of the standard library
    return Parameter(name="*", group=group)(flags_class)


def _flag_type(option: Field[Any]) -> object:
    help = option.metadata["help"]
    choices = option.metadata["choices"]
    if choices:
        help += f" One of {', '.join(choices)}."
    if option.default:
        help += f" By default {option.default}."
    fallback_type = Whole if is_whole(option) else str | None
    return Annotated[_FLAG_TYPES.get(option.type, fallback_type), Parameter(help=help)]


ConvertFlags = _flags_of(ConvertOptions, "What is written")
TrainFlags = _flags_of(TrainOptions, "Training")


@Parameter(name="*", group="How the source is read")
@dataclass(frozen=True, kw_only=True)
class ReadFlags:
    """
    Args:
        ignore: A file, folder or glob inside the source to leave out. Give it again for each further one.
        class_names: A file of names, or names with commas between them.
        image_key: For records: the image's feature.
        label_key: For records: the label's feature.
        shape: The size of raw pixels, as HxWxC.
        dtype: The type of raw pixels in records.
        channels_first: Raw pixels have one plane for each color.
        root: For a table: the images' folder.
        path_column: For a table: a header, or a number from 0.
        label_column: For a table: a header, or a number from 0.
        split_column: For a table: a header, a number from 0, or False for none.
        group_column: What gives the groups that stay in one split: a column, a feature, folder, or False for none.
        keep_columns: For a table: headers, with commas between them.
        sheet: For a workbook: the sheet to read.
        box_format: For COCO or a table of boxes: xyxy, xywh or cxcywh.
        splits_from: A table whose numbers 0, 1 and 2 are the splits.
        first_label: The label of the first name in a file of class names.
        label_bytes: For .bin files: 0, 1 or 2.
        label_index: For .bin files: 0 is CIFAR-100's coarse label.
    """

    format: Annotated[str | None, Parameter(help=f"What gives the classes: {', '.join(FORMATS)}.")] = None
    ignore: Annotated[list[str] | None, Parameter(negative=())] = None
    class_names: Annotated[Any, Parameter(converter=_names)] = None
    image_key: str | None = None
    label_key: str | None = None
    shape: Sides = None
    dtype: str | None = None
    channels_first: Switch = None
    root: str | None = None
    path_column: Column = None
    label_column: Column = None
    split_column: Annotated[Any, Parameter(converter=_column_or_false)] = None
    group_column: Annotated[Any, Parameter(converter=_column_or_false)] = None
    keep_columns: Annotated[Any, Parameter(converter=_columns)] = None
    sheet: str | None = None
    box_format: str | None = None
    splits_from: str | None = None
    first_label: Whole = None
    label_bytes: Whole = None
    label_index: Whole = None


@Parameter(name="*", group="Running the model")
@dataclass(frozen=True, kw_only=True)
class PredictFlags:
    """
    Args:
        tta: Test-time augmentation: average over the image and this many views from the training recipe.
        devices: Such as GPU:1, or CPU:0 to use no GPU.
        xla: Compile the model. By default on where that is faster.
    """

    tta: Whole = None
    devices: str | None = None
    xla: Switch = None


def as_options(flags: object) -> dict[str, Any]:
    """Return the flags that were given. For the others, the function's default holds."""
    return {name: value for name, value in vars(flags).items() if value is not None}


def in_the_shell(error: WorkbenchError) -> str:
    """Return an error's message, with flags for its settings and its choices."""
    return error._worded(as_flag, _as_flags)


def _as_flags(options: Mapping[str, Any]) -> str:
    words = []
    for name, value in options.items():
        flag = as_flag(name, "")
        if name == "channels_first":
            words.append(flag if value else "--no-channels-first")
        elif name == "ignore":
            words += [f"{flag}={pattern}" for pattern in value]
        elif isinstance(value, list | tuple):
            words.append(f"{flag}={','.join(map(str, value))}")
        else:
            words.append(f"{flag}={value}")
    return shlex.join(words) or "(no flags)"


def as_flag(name: str, value: str) -> str:
    """Spell a setting as the command line takes it."""
    flag = f"--{name.replace('_', '-')}"
    if value in ("", "True"):
        return flag
    text = "HxWxC" if name == "shape" else value.strip('"')
    return f"{flag} {text}"
