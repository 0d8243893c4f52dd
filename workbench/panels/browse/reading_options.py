"""The browser's controls for overruling what was detected."""

from typing import Any

import ipywidgets as w

from workbench.data.schema import DTYPES
from workbench.panels.base import controls
from workbench.panels.base.controls import field, row
from workbench.tfrecord.records import Records

_DETECT = ("detect", None)


class ReadingOptions(w.VBox):
    def __init__(self) -> None:
        self._choices = {
            "image_key": field(w.Dropdown, "Image feature", 340, options=[_DETECT]),
            "label_key": field(w.Dropdown, "Label feature", 340, options=[_DETECT]),
            "dtype": field(w.Dropdown, "Values", 150, options=[_DETECT, *((name, name) for name in DTYPES)]),
            "channels_first": field(
                w.Dropdown, "Colours in", 170, options=[_DETECT, ("planes", True), ("rows", False)]
            ),
        }
        self.shape = controls.text("Height × width × channels", 300, placeholder="detect")
        keys, rest = list(self._choices.values())[:2], list(self._choices.values())[2:]
        self.inputs = [*keys, self.shape, *rest]
        super().__init__([row(*keys), row(self.shape, *rest)])

    def arguments(self) -> dict[str, Any]:
        return {name: control.value for name, control in self._choices.items()} | {
            "shape": controls.sides_in(self.shape.value, "shape")
        }

    def adopt(self, records: Records | None) -> None:
        """Offer the records' features, and show what they were opened with."""
        given = {} if records is None else records._origin.call.options
        keys = [key for example in records[:16] for key in example.features] if records else []
        for name, control in self._choices.items():
            if name.endswith("_key"):
                offered = sorted({*keys, *filter(None, [given.get(name)])})
                controls.set_options(control, [_DETECT, *((key, key) for key in offered)])
            control.value = given.get(name)
        self.shape.value = " x ".join(map(str, given.get("shape") or ()))
