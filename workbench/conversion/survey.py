"""`survey`: a conversion's whole work, but for the writing."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from workbench._util import files
from workbench._util.disjoint_sets import sharing
from workbench._util.progress import Watcher
from workbench.conversion.plan import ShardPlan
from workbench.conversion.settings import Settings, open_sources
from workbench.conversion.task import Prepared, Task
from workbench.conversion.writer import prepare_all
from workbench.data.catalog import Skipped
from workbench.data.example import tiles
from workbench.errors import counted, listed
from workbench.formats.detect import DatasetLike
from workbench.tfrecord.manifest import NO_SPLIT
from workbench.viz import markup
from workbench.viz.display import Block, Displayed, Fold, html
from workbench.viz.findings import Finding, Findings, blocks_of


@dataclass(frozen=True, repr=False)
class Survey(Displayed):
    """What a conversion would find and write."""

    class_names: list[str]
    counts: dict[str, dict[str, int]]  # by split, then by class
    sizes: Counter[tuple[int, int]]  # stored images by (height, width)
    expected_bytes: int  # of all shards
    bad: list[Skipped]
    ignored: list[Skipped]
    duplicates: list[list[str]]  # groups of identical images
    label_conflicts: list[list[str]]  # those groups that span classes
    findings: Findings
    notes: list[str]
    layout: str = ""  # what the source was read as, such as COCO

    @property
    def written(self) -> int:
        return sum(self.sizes.values())

    @property
    def found(self) -> int:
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


def read_as(layout: str, class_names: list[str]) -> str:
    return f"Read as {layout}, with {f'the classes {listed(class_names)}' if class_names else 'no classes'}."


def problems_html(found: Survey) -> str:
    return html(_problems(found))


def _problems(found: Survey) -> list[Block]:
    parts: list[Block] = []
    if found.sizes.keys() - {(0, 0)}:  # copied records are not decoded
        low, high = (" × ".join(map(str, pick(found.sizes, key=lambda size: size[0] * size[1]))) for pick in (min, max))
        spread = f"all {low}" if len(found.sizes) == 1 else f"from {low} to {high}"
        parts.append(markup.paragraph(f"Image sizes (height × width): {spread}", muted=True))
    if found.bad:
        parts.append(markup.notice(counted(len(found.bad), "corrupt file"), "error"))
        parts.append(markup.table(("File", "Reason"), found.bad))
    if found.findings:
        kinds = Counter(finding.kind for finding in found.findings)
        title = "Copies: " + ", ".join(counted(count, kind) for kind, count in kinds.items())
        parts.append(Fold(title, blocks_of(found.findings)))
    if found.ignored:
        table = markup.table(("File", "Reason"), found.ignored)
        parts.append(Fold(counted(len(found.ignored), "ignored file"), [table]))
    return parts


def survey(source: DatasetLike, *, progress: Watcher = None, **settings: Any) -> Survey:
    """Check every image, and tell what `convert` would do with these settings. Writes nothing."""
    for only_for_writing in ("skip_bad", "overwrite", "beam_options"):
        settings.pop(only_for_writing, None)
    checked = Settings(**settings)
    task = checked.task(open_sources(source, progress))
    prepared = prepare_all(task, None, checked.threads, progress)
    return summarize(task, prepared, checked.plan(task, prepared, progress))


def summarize(task: Task, prepared: Prepared, plans: list[ShardPlan]) -> Survey:
    source, rows = task.source, prepared.rows
    class_names, splits = list(source.classes.names), dict.fromkeys(plan.split for plan in plans)
    members = {split: np.concatenate([plan.items for plan in plans if plan.split == split]) for split in splits}
    counts, split_of = {}, np.zeros(len(rows), np.int8)
    for number, (split, items) in enumerate(members.items()):
        tally = np.bincount(source.class_indices[items] + 1, minlength=len(class_names) + 1)[1:]
        counts[split or NO_SPLIT] = dict(zip(class_names, tally.tolist(), strict=True))
        split_of[items] = number

    valid = np.flatnonzero(rows["length"])
    duplicates, conflicts, findings = [], [], Findings()
    for group in (valid[places].tolist() for places in sharing(rows["digest"][valid])):
        names = [source.name(position) for position in group]
        duplicates.append(names)
        kind, advice = "duplicate", "They stay in one split. Keep one of them."
        if len(set(split_of[group])) > 1:
            kind, advice = "split-leak", "They lie in different splits, so training leaves out its copy."
        if len(set(source.class_indices[group])) > 1:
            kind, advice = "label-conflict", "They have different labels. Keep the right one."
            conflicts.append(names)
        message = f"{listed(names, 4)} are the same image. {advice}"
        findings.append(Finding(kind, message, group, partial(tiles, source, group[:6], 112)))

    packed, tally = np.unique(rows["height"][valid].astype(np.int64) << 32 | rows["width"][valid], return_counts=True)
    sizes = Counter({divmod(size, 1 << 32): count for size, count in zip(packed.tolist(), tally.tolist(), strict=True)})
    notes = list(source.notes)
    if lost := int(rows["lost_boxes"].sum()):
        notes.append(f'The crop leaves out {counted(lost, "box")}. fit="pad" keeps them all.')
    return Survey(
        class_names=class_names,
        counts=counts,
        sizes=sizes,
        expected_bytes=int(rows["length"].sum()),
        bad=task.faults(prepared),
        ignored=source.ignored,
        duplicates=duplicates,
        label_conflicts=conflicts,
        findings=findings,
        notes=notes,
        layout=source.format,
    )
