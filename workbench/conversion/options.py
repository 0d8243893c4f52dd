"""ConvertOptions: `convert`'s options, with their limits and their help."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import UNSET

from workbench._util import capacity, files
from workbench._util.options import MAX_SEED, check_settings, setting
from workbench.data.class_names import ClassNames
from workbench.data.decisions import Decisions
from workbench.errors import WorkbenchError, check_size
from workbench.image.deep import check_range
from workbench.image.preparation import ENCODINGS, FITS, Preparation

LAYOUTS = ("imagenet", "simple", "keep")
TRAIN_SIZE = 0.8


@dataclass(frozen=True, kw_only=True)
class ConvertOptions:
    """Each field that has a help is also a flag of `workbench convert`."""

    train_size: float | None = setting(
        None, 0, 1, label="Training share", help="The share of each class for training. By default 0.8."
    )
    test_size: float | None = setting(
        None,
        0,
        1,
        label="Test share",
        help="The share of each class for testing. By default 0, and records keep their test split.",
    )
    seed: int = setting(0, 0, MAX_SEED, help="The same seed gives the same split and order.")
    class_names: ClassNames | None = None
    size: int | Sequence[int] | None = setting(None, unit="pixels", help="One side, or HxW.")
    fit: str | None = setting(
        None, choices=FITS, help="How images are resized. By default pad for images with boxes or masks, else crop."
    )
    encoding: str = setting(
        "keep", choices=ENCODINGS, help="How images are stored. keep leaves a JPEG or PNG as it is."
    )
    layout: str = setting("imagenet", choices=LAYOUTS, help="The records' features. keep copies records as they are.")
    value_range: Sequence[float] | None = setting(
        None, help="The values for black and white in 16-bit or float images, as LOW,HIGH."
    )
    shards: int | None = setting(
        None,
        1,
        capacity.MAX_SHARDS,
        help="The number of files for the largest split. By default each holds about 128 MB.",
    )
    decisions: Decisions | files.PathLike | None = setting(None, help="A file of examples to drop or relabel.")
    skip_bad: bool = setting(False, label="Skip corrupt files", help="Leave corrupt files out instead of stopping.")
    overwrite: bool = setting(False, label="Replace", help="Replace a dataset in the output folder.")
    workers: int | None = setting(None, 1, 99_999, unit="threads", help="By default one for each core.")

    def __post_init__(self) -> None:
        check_settings(self)
        if sum(self.shares) > 1 + 1e-6:
            raise WorkbenchError(
                f"The shares {self.shares[0]} and {self.test_size} add up to more than 1.",
                advice="Lower {train_size=} or {test_size=}. The rest is the validation split.",
            )
        if self.preparation.encoding == "raw" and self.layout == "imagenet":
            raise WorkbenchError(
                "The imagenet layout holds JPEG or PNG.", advice='{encoding="raw"} needs {layout="simple"}.'
            )

    @property
    def preparation(self) -> Preparation:
        size = None if self.size is None else check_size(self.size)
        value_range = UNSET if self.value_range is None else check_range(self.value_range)
        return Preparation(size, self.fit or "crop", self.encoding, value_range=value_range)

    @property
    def shares(self) -> tuple[float, float, float]:
        """The shares for training, validation and testing."""
        train = TRAIN_SIZE if self.train_size is None else float(self.train_size)
        test = float(self.test_size or 0)
        return train, max(0.0, round(1 - train - test, 9)), test

    @property
    def asks_for_split(self) -> bool:
        return self.train_size is not None or bool(self.test_size)

    @property
    def keeps_order(self) -> bool:
        """Whether the records are neither split nor shuffled."""
        return self.layout == "keep" and not self.asks_for_split
