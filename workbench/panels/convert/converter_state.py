"""What the converter has seen of its source, what its controls say, and what it ran last."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.conversion.options import TRAIN_SIZE, ConvertOptions
from workbench.conversion.plan import open_sources, plan_task
from workbench.conversion.survey import read_as
from workbench.data import example
from workbench.data.dataset import Dataset
from workbench.data.planner import quotas
from workbench.data.splits import SPLITS, UNSPLIT
from workbench.errors import WorkbenchError, counted
from workbench.panels.base.controls import hint, parse_number, parse_sides
from workbench.panels.base.grid import GridContent, encode_tiles
from workbench.panels.base.panel import call, changed_from, not_yet_run
from workbench.tfrecord.records import Records
from workbench.viz import markup

AUTO = "auto"  # the fit that `convert` chooses for the data
_SAMPLE_SIZE = 24  # images that the expected size is worked out from


class Scan(NamedTuple):
    """A source, and what was seen of it on opening."""

    source: Dataset
    parts: list[Dataset]  # the source's parts, as they were listed then
    summary: str  # HTML
    balance: str  # HTML
    tiles: GridContent
    has_unsplit: bool

    @property
    def has_split_records(self) -> bool:
        """Whether there are splits that may be made anew. Those of sources other than records are always kept."""
        return any(isinstance(part, Records) and part.splits for part in self.parts)


class ConvertRequest(NamedTuple):
    """The arguments of a call of `convert`."""

    source: Dataset
    out: str
    options: dict[str, Any]

    def line(self, source_name: str, **more_options: object) -> str:
        return "records = " + call("wb.convert", source_name, repr(self.out), **self.options | more_options)


@dataclass(frozen=True)
class ConverterState:
    scan: Scan | None = None
    problems: str = ""  # HTML, like `expected` and `result`
    expected: str = ""

    train_size: int = round(100 * TRAIN_SIZE)  # percent
    test_size: int = 0
    resplit: bool = False
    size: str = ""  # this and the other numbers as they were typed
    fit: str = AUTO
    encoding: str = ConvertOptions.encoding
    layout: str = ConvertOptions.layout
    shards: str = ""
    seed: str = "0"
    out: str = ""
    skip_bad: bool = False
    overwrite: bool = False

    ran: ConvertRequest | None = None
    records: Records | None = None
    result: str = ""

    @property
    def makes_splits(self) -> bool:
        """Whether the sliders for the shares have any effect."""
        if self.scan is None:
            return True
        return self.resplit if self.scan.has_split_records else self.scan.has_unsplit

    def options(self) -> dict[str, Any]:
        """Return the options for `convert` that differ from its defaults."""
        size = parse_sides(self.size, "size")
        # Records are split only when a share is given, even if that is the usual one.
        is_records = self.scan is not None and any(isinstance(part, Records) for part in self.scan.parts)
        return changed_from(
            ConvertOptions(train_size=None if is_records else TRAIN_SIZE),
            train_size=self.train_size / 100 if self.makes_splits else None,
            # A share of 0 would dissolve the test split of records.
            test_size=self.test_size / 100 if self.makes_splits and self.test_size else None,
            seed=parse_number(self.seed, "seed"),
            size=size,
            encoding=self.encoding,
            layout=self.layout,
            shards=parse_number(self.shards, "shards"),
            fit=self.fit if size and self.fit != AUTO else None,
            skip_bad=self.skip_bad,
            overwrite=self.overwrite,
        )

    def request(self) -> ConvertRequest:
        if self.scan is None:
            raise WorkbenchError("There is no source to convert. Choose one first.")
        return ConvertRequest(self.scan.source, self.out, self.options())

    def lines(self) -> list[str]:
        if self.scan is None:
            return ["# Choose a source first."]
        planned = self.request()
        shown = self.ran or planned
        lines = [f"source = {shown.source._origin!r}", shown.line("source")]
        if planned.line("", overwrite=True) != shown.line("", overwrite=True):
            lines += not_yet_run(planned.line("source"))
        return lines


def scan_source(source: Dataset, progress: Watcher) -> Scan:
    parts = open_sources(source, progress)
    catalog = plan_task(parts, ConvertOptions()).catalog
    merged = Dataset(catalog)
    sample = merged._spread(12)
    title = f"{counted(len(merged), 'image')} in {counted(len(merged.class_names), 'class')}"
    summary = (
        markup.paragraph(title, bold=True)
        + markup.paragraph(read_as(catalog.format, merged.class_names))
        + markup.notices(catalog.notes_of("info", "doubt"), "info")
    )
    tiles = GridContent.of(
        encode_tiles((pixels, caption.partition("\n")[0]) for pixels, caption in example.tiles(catalog, sample, 128)),
        lambda position: markup.large_image(*example.tiles(catalog, [sample[position]], 512)[0], 260),
    )
    return Scan(source, parts, summary, markup.bars(merged.class_counts), tiles, has_unsplit=bool(merged._unsplit()))


def estimate_result(parts: list[Dataset], options: ConvertOptions) -> str:
    """Say how large the records and their splits will be, as HTML."""
    task = plan_task(parts, options)
    catalog = task.catalog
    sample = Dataset(catalog)._spread(_SAMPLE_SIZE)
    lengths = [int(task.prepare(range(index, index + 1))[0].rows["length"][0]) for index in sample]
    mean_length = sum(lengths) / max(1, len(lengths) - lengths.count(0))  # a corrupt image has the length 0
    expected = f"Expect about {files.byte_size(len(catalog) * mean_length)}"
    if options.keeps_order:
        return hint(f"{expected}, split as it is.")
    is_unsplit = catalog.splits == UNSPLIT
    class_sizes = np.unique(catalog.class_indices[is_unsplit], return_counts=True)[1].tolist()
    ready_counts = np.bincount(catalog.splits[~is_unsplit], minlength=len(SPLITS))
    counts = sum((quotas(size, options.shares) for size in class_sizes), ready_counts)
    splits = ", ".join(f"{count:,} {name}" for name, count in zip(SPLITS, counts, strict=True) if count)
    return hint(f"{expected}: {splits}.")
