"""`survey`: a conversion's work, without the writing."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.disjoint_sets import repeated_positions
from workbench._util.progress import Watcher
from workbench.conversion.options import ConvertOptions
from workbench.conversion.plan import Plan, open_sources, plan_records, plan_task
from workbench.conversion.task import Prepared, Task
from workbench.conversion.writer import Executor
from workbench.data.catalog import Catalog, Skipped
from workbench.data.example import tiles, with_catalog
from workbench.errors import counted, listed
from workbench.formats.detect import DatasetLike
from workbench.tfrecord.manifest import NO_SPLIT
from workbench.viz import markup
from workbench.viz.display import Block, Displayed, Fold, html
from workbench.viz.findings import Finding, Findings, blocks_of

_ADVICE = {
    "label-conflict": "They have different labels. Keep the right one.",
    "split-leak": "They are in different splits, so any copy in the train split is left out of training.",
    "duplicate": "They stay in one split. Keep one of them.",
}


@dataclass(frozen=True, repr=False)
class Survey(Displayed):
    """What a conversion would find and write. `wb.survey` returns one.

    Attributes:
        class_names: The classes, in the order of their labels.
        counts: How many examples would be written, by split and then by class.
        sizes: How many stored images would have each (height, width).
        expected_bytes: The size of all shards together.
        bad: The corrupt files, each with its `name` and `reason`.
        ignored: The files that are not examples, each with its `name` and `reason`.
        duplicates: The names in each group of identical images.
        findings: Those groups as `wb.audit` reports them: duplicates, label conflicts and leaks.
        notes: What was guessed, kept or lost, in sentences.
        layout: What the source was read as, such as "COCO".

    Example:
        >>> wb.survey("photos").counts["validation"]["roses"]
        2
    """

    class_names: list[str]
    counts: dict[str, dict[str, int]]
    sizes: Counter[tuple[int, int]]
    expected_bytes: int
    bad: list[Skipped]
    ignored: list[Skipped]
    duplicates: list[list[str]]
    findings: Findings
    notes: list[str]
    layout: str
    _split_counts: dict[str, int]  # unlike `counts`, these include the examples that have no class

    @property
    def written(self) -> int:
        """How many examples would be written.

        Example:
            >>> wb.survey("photos").written
            60
        """
        return sum(self.sizes.values())

    @property
    def found(self) -> int:
        """How many files or records the source has: the written, the corrupt and the ignored ones.

        Example:
            >>> wb.survey("photos").found
            60
        """
        return self.written + len(self.bad) + len(self.ignored)

    def __repr__(self) -> str:
        return (
            f"Found {self.found:,}: {self.written:,} to write ({files.byte_size(self.expected_bytes)}), "
            f"{len(self.bad):,} corrupt, {len(self.ignored):,} ignored. {read_as(self.layout, self.class_names)}"
        )

    def _blocks(self) -> list[Block]:
        rows = [[name, *(counts[name] for counts in self.counts.values())] for name in self.class_names]
        return [
            markup.paragraph(self, bold=True),
            markup.notices(self.notes, "info"),
            markup.table(["Class", *self.counts], rows),
            *_problems(self),
        ]


def survey(source: DatasetLike, *, progress: Watcher = None, **settings: Any) -> Survey:
    """Check every image, and tell what `convert` would do with these settings. Nothing is written.

    Args:
        source: Whatever `open_dataset` takes, or a list of them to merge.
        progress: False for no bar, or a function that gets a `Progress` and cancels the job by raising.
        **settings: Any of `convert`'s options, such as `size=224` or `train_size=0.7`.

    Returns:
        The counts, the expected size on disk, and the corrupt, ignored and duplicate files.

    Example:
        >>> wb.survey("photos", size=32).sizes
        Counter({(32, 32): 60})
    """
    settings.pop("beam_options", None)
    options = ConvertOptions(**settings)
    task = plan_task(open_sources(source, progress, is_copy=options.layout == "keep"), options)
    prepared = Executor(progress, options.workers).prepare(task, None)
    return summarize(task, prepared, plan_records(task, prepared, options, progress))


def summarize(task: Task, prepared: Prepared, plan: Plan) -> Survey:
    catalog = task.catalog
    rows = prepared.rows
    class_names = list(catalog.classes.names)
    counts = {}
    split_counts = {}
    splits = np.zeros(len(rows), np.int8)
    for number, split in enumerate(dict.fromkeys(shard.split for shard in plan.shards)):
        positions = np.concatenate([shard.positions for shard in plan.shards if shard.split == split])
        tally = np.bincount(catalog.class_indices[positions] + 1, minlength=len(class_names) + 1)[1:]
        counts[split or NO_SPLIT] = dict(zip(class_names, tally.tolist(), strict=True))
        split_counts[split or NO_SPLIT] = len(positions)
        splits[positions] = number

    valid = np.flatnonzero(rows["length"])
    groups = [valid[indices].tolist() for indices in repeated_positions(rows["digest"][valid])]
    # Height and width as one number, since NumPy is slow to sort pairs.
    packed, tally = np.unique(rows["height"][valid].astype(np.int64) << 32 | rows["width"][valid], return_counts=True)
    sizes = Counter({divmod(size, 1 << 32): count for size, count in zip(packed.tolist(), tally.tolist(), strict=True)})
    notes = list(plan.notes)
    lost = int(rows["lost_boxes"].sum())
    if lost:
        notes.append(f'The crop leaves out {counted(lost, "box")}. fit="pad" keeps them all.')
    return Survey(
        class_names=class_names,
        counts=counts,
        sizes=sizes,
        expected_bytes=int(rows["length"].sum()),
        bad=task.faults(prepared),
        ignored=catalog.ignored,
        duplicates=[list(map(catalog.name, group)) for group in groups],
        findings=Findings(_finding(catalog, group, splits) for group in groups),
        notes=notes,
        layout=catalog.format,
        _split_counts=split_counts,
    )


def read_as(layout: str, class_names: list[str]) -> str:
    classes = f"the classes {listed(class_names)}" if class_names else "no classes"
    return f"Read as {layout}, with {classes}."


def problems_html(survey: Survey) -> str:
    return html(_problems(survey))


def _finding(catalog: Catalog, group: list[int], splits: NDArray[np.int8]) -> Finding:
    """Describe a group of identical images."""
    if len(set(catalog.class_indices[group])) > 1:
        kind = "label-conflict"
    elif len(set(splits[group])) > 1:
        kind = "split-leak"
    else:
        kind = "duplicate"
    message = f"{listed(map(catalog.name, group), 4)} are the same image. {_ADVICE[kind]}"
    return Finding(kind, message, with_catalog(catalog, group), partial(tiles, catalog, group[:6], 112))


def _problems(survey: Survey) -> list[Block]:
    blocks: list[Block] = []
    if survey.sizes.keys() - {(0, 0)}:  # copied records are not decoded
        smallest = "{} × {}".format(*min(survey.sizes, key=math.prod))
        largest = "{} × {}".format(*max(survey.sizes, key=math.prod))
        spread = f"all {smallest}" if len(survey.sizes) == 1 else f"from {smallest} to {largest}"
        blocks.append(markup.paragraph(f"Image sizes (height × width): {spread}", muted=True))
    if survey.bad:
        blocks.append(markup.notice(counted(len(survey.bad), "corrupt file"), "error"))
        blocks.append(markup.table(("File", "Reason"), survey.bad))
    if survey.findings:
        kinds = Counter(finding.kind for finding in survey.findings)
        title = "Copies: " + ", ".join(counted(count, kind) for kind, count in kinds.items())
        blocks.append(Fold(title, blocks_of(survey.findings)))
    if survey.ignored:
        table = markup.table(("File", "Reason"), survey.ignored)
        blocks.append(Fold(counted(len(survey.ignored), "ignored file"), [table]))
    return blocks
