"""What the converter has seen of its source, what its controls say, and what it ran last."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.conversion.settings import LAYOUTS, TRAIN_SIZE, Settings, open_sources
from workbench.conversion.survey import read_as
from workbench.data import example
from workbench.data.dataset import Dataset
from workbench.data.planner import quotas
from workbench.data.splits import SPLITS, UNSPLIT
from workbench.errors import WorkbenchError, counted
from workbench.image.preparation import ENCODINGS
from workbench.panels.base import controls
from workbench.panels.base.grid import Content, encoded
from workbench.panels.base.python import call, changed_from, not_yet_run
from workbench.tfrecord.records import Records
from workbench.viz import markup

AUTO = "auto"  # the fit that `convert` chooses for the data
_SAMPLED = 24  # images that the expected size is worked out from


class Scan(NamedTuple):
    """A source, and what was seen of it on opening."""

    source: Dataset
    listed: list[Dataset]  # as it was then
    summary: str  # HTML, as the next
    balance: str
    tiles: Content
    has_unsplit: bool

    @property
    def has_own_splits(self) -> bool:
        """Of records, which may be split anew. Those of other sources are always kept."""
        return any(isinstance(data, Records) and data.splits for data in self.listed)


class Conversion(NamedTuple):
    source: Dataset
    out: str
    options: dict[str, Any]

    def call(self, source: str, **more: object) -> str:
        return "records = " + call("wb.convert", source, repr(self.out), **self.options | more)

    def lines(self) -> list[str]:
        return [f"source = {self.source._origin!r}", self.call("source")]


@dataclass(frozen=True)
class ConverterState:
    scan: Scan | None = None
    problems: str = ""  # HTML, as `expected` and `result`
    expected: str = ""

    train_size: int = round(100 * TRAIN_SIZE)  # percent
    test_size: int = 0
    resplit: bool = False
    size: str = ""  # this and the other numbers as they were typed
    fit: str = AUTO
    encoding: str = ENCODINGS[0]
    layout: str = LAYOUTS[0]
    shards: str = ""
    seed: str = "0"
    out: str = ""
    skip_bad: bool = False
    overwrite: bool = False

    ran: Conversion | None = None
    records: Records | None = None
    result: str = ""

    @property
    def splits(self) -> bool:
        """Whether the sliders count."""
        return self.scan is None or (self.resplit if self.scan.has_own_splits else self.scan.has_unsplit)

    def settings(self) -> dict[str, Any]:
        size = controls.sides_in(self.size, "size")
        options = {
            "seed": controls.number_in(self.seed, "seed") or 0,
            "size": size,
            "encoding": self.encoding,
            "layout": self.layout,
            "shards": controls.number_in(self.shards, "shards"),
        }
        if size and self.fit != AUTO:
            options["fit"] = self.fit
        shares = {"train_size": self.train_size / 100} if self.splits else {}
        if self.splits and self.test_size:  # a share of 0 would dissolve the test split of records
            shares["test_size"] = self.test_size / 100
        # Records are split only when a share is given, even if that is the usual one.
        is_records = self.scan is not None and any(isinstance(data, Records) for data in self.scan.listed)
        return changed_from(asdict(Settings(train_size=None if is_records else TRAIN_SIZE)), shares | options)

    def conversion(self) -> Conversion:
        if self.scan is None:
            raise WorkbenchError("There is no source to convert. Choose one first.")
        flags = {name: True for name in ("skip_bad", "overwrite") if getattr(self, name)}
        return Conversion(self.scan.source, self.out, self.settings() | flags)

    def lines(self) -> list[str]:
        if self.scan is None:
            return ["# Choose a source first."]
        now = self.conversion()
        if self.ran is None:
            return now.lines()
        is_same = now.call("", overwrite=True) == self.ran.call("", overwrite=True)
        return self.ran.lines() + ([] if is_same else not_yet_run([now.call("source")]))


def scan_of(source: Dataset, progress: Watcher) -> Scan:
    listed = open_sources(source, progress)
    merged = Dataset(Settings().task(listed).source)
    whole, some = merged._catalog, merged._spread(12)
    title = f"{counted(len(merged), 'image')} in {counted(len(merged.class_names), 'class')}"
    summary = (
        markup.paragraph(title, bold=True)
        + markup.paragraph(read_as(whole.format, merged.class_names))
        + markup.notices(whole.notes, "info")
    )
    tiles = Content.of(
        encoded((pixels, caption.partition("\n")[0]) for pixels, caption in example.tiles(whole, some, 128)),
        lambda position: markup.large_image(*example.tiles(whole, [some[position]], 512)[0], 260),
    )
    return Scan(source, listed, summary, markup.bars(merged.class_counts), tiles, has_unsplit=bool(merged._unsplit()))


def expectation(listed: list[Dataset], settings: Settings) -> str:
    task = settings.task(listed)
    source = task.source
    lengths = [int(task.prepare(range(at, at + 1))[0].rows["length"][0]) for at in Dataset(source)._spread(_SAMPLED)]
    size = len(source) * sum(lengths) / max(1, len(lengths) - lengths.count(0))
    if settings.keeps_order:
        return markup.paragraph(f"Expect about {files.byte_size(size)}, split as it is.", muted=True)
    is_free = source.splits == UNSPLIT
    sizes = np.unique(source.class_indices[is_free], return_counts=True)[1].tolist()
    ready = np.bincount(source.splits[~is_free], minlength=len(SPLITS))
    counts = sum((quotas(size, settings.shares) for size in sizes), ready)
    splits = ", ".join(f"{count:,} {name}" for name, count in zip(SPLITS, counts, strict=True) if count)
    return markup.paragraph(f"Expect about {files.byte_size(size)}: {splits}.", muted=True)
