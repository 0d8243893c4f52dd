"""ReadOptions: what the user says about how to read a dataset, and the choices that say more."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, Self

from workbench._util import files
from workbench.data.class_names import ClassNames
from workbench.data.groups import GroupColumn
from workbench.errors import Choice, WorkbenchError, check_choice

Column = str | int | None  # a header's text, or a number counted from 0
_MOST_SHOWN = 5  # of the paths in a list, in the call that a choice prints


@dataclass(frozen=True)
class ReadOptions:
    """The options of `open_dataset`, which describes them. An option that is None is detected."""

    format: str | None = None
    ignore: Sequence[str] = ()
    root: str | None = None
    sheet: str | None = None
    path_column: Column = None
    label_column: Column = None
    split_column: Column = None
    group_column: GroupColumn = None
    keep_columns: Sequence[str | int] = ()
    splits_from: str | None = None
    box_format: str | None = None
    first_label: int | None = None
    class_names: ClassNames | None = None
    image_key: str | None = None
    label_key: str | None = None
    shape: Sequence[int] | None = None
    dtype: Any = None
    channels_first: bool | None = None
    label_bytes: int | None = None
    label_index: int | None = None

    @classmethod
    def of(cls, **options: Any) -> Self:
        """Check the names, and put the values into the form in which a call shows them."""
        options = {name: value for name, value in options.items() if value is not None}
        for name in options:
            check_choice("An option's name", name, [field.name for field in fields(cls)])
        for name in options.keys() & {"ignore", "keep_columns"}:
            values = options.pop(name)
            values = [values] if isinstance(values, int) or files.is_path(values) else list(values)
            if values:
                options[name] = values
        if "ignore" in options:
            options["ignore"] = [posixpath.normpath(str(path).replace("\\", "/")) for path in options["ignore"]]
        if "root" in options:
            options["root"] = str(files.existing_path(options["root"]))
        return cls(**options)

    def stated(self) -> dict[str, Any]:
        """Return the options that the user has set."""
        values = vars(self)
        return {field.name: values[field.name] for field in fields(self) if values[field.name] is not field.default}

    @contextmanager
    def asking_about(self, source: object) -> Iterator[None]:
        """Add these options to each choice of a question raised in the block, so that a choice is a complete call."""
        try:
            yield
        except WorkbenchError as error:
            is_long_list = isinstance(source, list) and len(source) > _MOST_SHOWN
            error._source = "sources" if is_long_list else repr(source)
            for index, (label, options) in enumerate(error.choices):
                combined = self.stated() | options
                if options.get("ignore") is not None:  # a choice adds to the ignored files, unless it clears them
                    combined["ignore"] = dict.fromkeys([*self.ignore, *options["ignore"]])
                error.choices[index] = Choice(label, self.of(**combined).stated())
            raise
