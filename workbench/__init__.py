"""TFRecord Workbench: from labelled images to a trained classifier, with every step in view.

Each name is loaded on first use, so that converting and browsing never wait for TensorFlow.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "errors": ["WorkbenchError", "WorkbenchWarning"],
    "progress": ["Progress"],
    "findings": ["Finding"],
    "records.framing": ["Damage"],
    "records.example": ["Example"],
    "records.reader": ["Records"],
    "records.opening": ["open_records"],
    "records.decisions": ["Decisions"],
    "sources.folders": ["ImageFolder"],
    "sources.tables": ["ImageList"],
    "sources.binaries": ["CifarBin"],
    "augment.recipe": ["Recipe"],
    "conversion.converting": ["convert"],
    "conversion.surveying": ["survey"],
    "auditing.checks": ["audit"],
    "batches": ["eval_batches", "train_batches"],
    "checking.previewing": ["preview"],
    "checking.linting": ["lint"],
    "checking.showing": ["show_batch"],
    "training.fitting": ["train"],
    "training.runs": ["Run", "open_run"],
    "training.comparing": ["compare"],
    "training.diagnosis": ["doctor"],
    "widgets.converter": ["ConverterPanel"],
    "widgets.browser": ["BrowserPanel"],
    "widgets.augmenter": ["AugmentPanel"],
    "widgets.trainer": ["TrainingPanel"],
    "widgets.tabs": ["Workbench"],
}
_MODULES = ("augment", "classic", "course", "samples")
__all__ = sorted(name for names in _HOMES.values() for name in names)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
