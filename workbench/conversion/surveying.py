"""`survey`: a conversion's whole work, but for the writing."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from workbench import files, markup
from workbench.conversion import planning
from workbench.conversion.settings import Settings, bad_items
from workbench.conversion.spooling import Prepared, Task, prepare_all
from workbench.errors import counted, listed
from workbench.findings import Finding, Findings
from workbench.progress import Watcher
from workbench.records.manifest import Skipped
from workbench.sources.recognition import SourceLike, as_sources


@dataclass(frozen=True, repr=False)
class Survey:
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

    @property
    def written(self) -> int:
        return sum(self.sizes.values())

    @property
    def found(self) -> int:
        return self.written + len(self.bad) + len(self.ignored)

    def __repr__(self) -> str:
        return (
            f"Found {self.found:,}: {self.written:,} to write ({files.byte_size(self.expected_bytes)}), "
            f"{len(self.bad):,} bad, {len(self.ignored):,} ignored"
        )

    def _repr_html_(self) -> str:
        rows = [[name, *(counts[name] for counts in self.counts.values())] for name in self.class_names]
        return (
            markup.paragraph(self, bold=True)
            + "".join(markup.notice(note, "info") for note in self.notes)
            + markup.table(["Class", *self.counts], rows)
            + self._problems_html()
        )

    def _problems_html(self) -> str:
        parts = []
        if self.sizes:
            low, high = (
                " × ".join(map(str, pick(self.sizes, key=lambda size: size[0] * size[1]))) for pick in (min, max)
            )
            spread = f"all {low}" if len(self.sizes) == 1 else f"from {low} to {high}"
            parts.append(markup.paragraph(f"Image sizes (height × width): {spread}", muted=True))
        if self.bad:
            parts.append(markup.notice(counted(len(self.bad), "corrupt file"), "error"))
            parts.append(markup.table(("File", "Reason"), self.bad))
        if self.findings:
            kinds = Counter(finding.kind for finding in self.findings)
            title = "Copies: " + ", ".join(counted(count, kind) for kind, count in kinds.items())
            parts.append(markup.folded(title, self.findings._repr_html_()))
        if self.ignored:
            table = markup.table(("File", "Reason"), self.ignored)
            parts.append(markup.folded(counted(len(self.ignored), "ignored file"), table))
        return "".join(parts)


def survey(source: SourceLike, *, progress: Watcher = None, **settings: Any) -> Survey:
    """Check every image, and tell what `convert` would do with these settings. Writes nothing."""
    for only_for_writing in ("skip_bad", "overwrite", "beam_options"):
        settings.pop(only_for_writing, None)
    checked = Settings(**settings)
    task = checked.task(as_sources(source, progress))
    with files.explained("read the source"):
        prepared = prepare_all(task, None, checked.threads, progress)
    return summarize(task, prepared, checked.plan(task, prepared))


def summarize(task: Task, prepared: Prepared, plans: list[planning.ShardPlan]) -> Survey:
    listing, rows = task.listing, prepared.rows
    splits = dict.fromkeys(plan.split for plan in plans)
    members = {split: np.concatenate([plan.items for plan in plans if plan.split == split]) for split in splits}
    counts, split_of = {}, np.zeros(len(rows), np.int8)
    for number, (split, items) in enumerate(members.items()):
        tally = np.bincount(listing.classes[items] + 1, minlength=len(listing.class_names) + 1)[1:]
        counts[split] = dict(zip(listing.class_names, tally.tolist(), strict=True))
        split_of[items] = number

    sound = np.flatnonzero(rows["length"])
    duplicates, conflicts, findings = [], [], Findings()
    for group in (sound[places].tolist() for places in planning.copies(rows["digest"][sound])):
        names = [listing.reader.name(position) for position in group]
        duplicates.append(names)
        kind, advice = "duplicate", "They stay in one split. Keep one of them."
        if len(set(split_of[group])) > 1:
            kind, advice = "split-leak", "They lie in different splits, which inflates accuracy. Keep one of them."
        if len(set(listing.classes[group])) > 1:
            kind, advice = "label-conflict", "They have different labels. Keep the right one."
            conflicts.append(names)
        message = f"{listed(names, 4)} are the same image. {advice}"
        findings.append(Finding(kind, message, group, partial(listing.tiles, group[:6], 112)))

    packed, tally = np.unique(rows["height"][sound].astype(np.int64) << 32 | rows["width"][sound], return_counts=True)
    sizes = Counter({divmod(size, 1 << 32): count for size, count in zip(packed.tolist(), tally.tolist(), strict=True)})
    return Survey(
        listing.class_names,
        counts,
        sizes,
        int(rows["length"].sum()),
        bad_items(task, prepared),
        listing.ignored,
        duplicates,
        conflicts,
        findings,
        listing.notes,
    )
