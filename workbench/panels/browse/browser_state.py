"""What the browser shows, and the background jobs that find it. Each job returns the fields that it changes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from workbench._util.progress import Watcher
from workbench.data import tabular
from workbench.data.dataset import Dataset, Remark
from workbench.errors import CorruptImage, WorkbenchError, brief, counted
from workbench.explore.audit import audit
from workbench.explore.embedding import Embeddings, Map, check_embeddings, checkable_classes, embed
from workbench.panels.base.controls import hint
from workbench.panels.base.panel import call
from workbench.tfrecord.records import Records
from workbench.viz import markup
from workbench.viz.findings import Findings

Changes = dict[str, Any]  # new values for fields of BrowserState

# The names of subsets. Each kind of finding is one too.
MISTAKES = "mistakes"
SUSPECTS = "suspect labels"
OUTLIERS = "outliers"
SIMILAR = "similar"
LASSOED = "lassoed"
DECIDED = "decided"


class Subset(NamedTuple):
    """Some examples that “Show” offers, and the Python that selects them."""

    data: Dataset
    python: str

    @classmethod
    def of(cls, data: Dataset) -> "Subset":
        return cls(data, f"records.select({data.indices.tolist()})")


class Shown(NamedTuple):
    """What passes the filters."""

    data: Dataset
    python: str
    remarks: Mapping[int, Remark]


@dataclass(frozen=True)
class BrowserState:
    records: Dataset | None = None
    summary: str = ""  # HTML, like `charts`, `report`, `verdict` and `written`
    charts: str = ""
    column_names: tuple[str, ...] = ()

    subsets: Mapping[str, Subset] = field(default_factory=dict)
    subset: str | None = None
    split: str | None = None
    class_name: str | None = None
    filename: str = ""
    sort_by: str | None = None
    descending: bool = False
    shown: Shown | None = None  # None while the filters are at work

    columns: int = 4  # of the grid
    draw_boxes: bool = True
    draw_masks: bool = True
    color: str = "class"

    space: Embeddings | None = None
    map: Map | None = None
    findings: Findings | None = None
    audited_with: Embeddings | None = None
    report: str = hint("Press Audit to look for copies and poor images.")
    verdict: str = ""

    out: str = ""
    overwrite: bool = False
    written: str = ""
    applied: Sequence[str] = ()  # the Python that wrote it

    def filtered(self) -> Shown:
        assert self.records is not None
        start, python = self.subsets[self.subset] if self.subset else Subset(self.records, "records")
        data = start
        if self.split:
            data = data.splits[self.split] if self.split in data.splits else data[:0]
        data = data.filter(self.class_name, filename=self.filename or None)
        if self.sort_by:
            data = data.sorted_by(self.sort_by, descending=self.descending)
        selections = data._origin.selections[len(start._origin.selections) :]
        # What the model or the embeddings said of an image follows it into any list.
        lists = [self.subsets[name].data for name in (SUSPECTS, MISTAKES) if name in self.subsets]
        remarks = {index: remark for listed in (*lists, start) for index, remark in listed._remarks.items()}
        return Shown(data, python + "".join(map(str, selections)), remarks)

    def lines(self) -> list[str]:
        if self.records is None:
            return ["# Choose some records first."]
        lines = [f"records = {self.records._origin!r}"]
        if self.space:
            options = {"preset": self.space.preset} if self.space.preset else {}
            lines.append("space = " + call("wb.embed", "records", **options))
        if self.findings is not None:
            lines.append(f"findings = wb.audit(records{', embeddings=space' if self.audited_with else ''})")
        if self.shown:
            lines.append(f"shown = {self.shown.python}")
        return [*lines, *self.applied]


def open_job(
    opener: Callable[..., Dataset], space: Embeddings | None, mistakes: Dataset | None, progress: Watcher
) -> Changes:
    data = opener(progress=progress)
    changes: Changes = {
        "records": data,
        "summary": markup.paragraph(data._summary(), bold=True) + markup.notices(data.notes),
        "charts": _charts(data),
        "column_names": tuple(tabular.column_names(data._catalog, data._spread(16))),
        "subsets": {},
    }
    if space is not None:
        changes |= _subsets_and_map(data, check_embeddings(space, data), progress)
    if mistakes is not None:
        changes["subsets"][MISTAKES] = mistakes_in(data, mistakes)
        changes.update(subset=MISTAKES, color=MISTAKES)
    return changes


def audit_job(space: Embeddings | None, data: Dataset, progress: Watcher) -> Changes:
    findings = audit(data, embeddings=space, progress=progress)
    indices_by_kind: dict[str, dict[int, None]] = {}  # the inner dicts are ordered sets
    for finding in findings:
        indices_by_kind.setdefault(finding.kind, {}).update(dict.fromkeys(finding.records))
    report = findings._repr_html_()
    verdict = markup.notice(f"{counted(len(findings), 'finding')}. Choose a kind under Show.")
    return {
        "findings": findings,
        "audited_with": space,
        "report": report,
        "verdict": verdict if findings else report,
        "subsets": {kind: Subset.of(data.select(indices)) for kind, indices in indices_by_kind.items()},
    }


def explore_job(data: Dataset, progress: Watcher) -> Changes:
    space = embed(data, progress=progress)
    changes = _subsets_and_map(data, space, progress)
    counts = [counted(len(subset.data), name.removesuffix("s")) for name, subset in changes["subsets"].items()]
    verdict = (
        f"Found {' and '.join(counts)}: see Show. Drag around points on the map. Audit now finds altered copies too."
    )
    return changes | {"verdict": markup.notices([verdict, *space.notes], "info")}


def verify_job(records: Records, progress: Watcher) -> Changes:
    faults = markup.notices(records.verify(progress=progress)[:50], "error")
    return {"verdict": faults or markup.notice("Every checksum is right.", "success")}


def mistakes_in(data: Dataset, mistakes: Dataset) -> Subset:
    """Turn a model's mistakes into a subset of `data`, after checking that they were made on it."""
    if not isinstance(mistakes, Dataset):
        raise WorkbenchError(
            f"mistakes is {brief(mistakes)}. Give a selection of the dataset, such as evaluation.worst."
        )
    ours = data._catalog
    theirs = mistakes._catalog
    if len(ours) != len(theirs) or any(ours.digest(index) != theirs.digest(index) for index in mistakes._spread(8)):
        raise WorkbenchError(f"These mistakes were made on {mistakes.path}, and not on {data.path}. Open that instead.")
    if mistakes._remarks:
        data = data._remarked(mistakes._remarks)
    return Subset.of(data.select(mistakes.indices))


def _subsets_and_map(data: Dataset, space: Embeddings, progress: Watcher) -> Changes:
    subsets = {}
    if len(checkable_classes(space.data)) > 1:
        suspects = space.suspect_labels(progress=progress)
        subsets[SUSPECTS] = Subset(data._remarked(suspects._remarks), "space.suspect_labels()")
    subsets[OUTLIERS] = Subset(data._remarked(space.outliers(progress=progress)._remarks), "space.outliers()")
    return {"space": space, "map": space.map(progress=progress), "subsets": subsets}


def _charts(data: Dataset) -> str:
    """Draw bars for the classes and for the sizes of some images, as HTML."""
    sides: Counter[int] = Counter()
    for index in data._spread(200) if data._has_images else ():
        with suppress(CorruptImage):
            sides[min(data._catalog.image(index).shape[:2])] += 1
    if len(sides) <= 8:
        sizes = {f"{side} pixels": sides[side] for side in sorted(sides)}
    else:
        counts, edges = np.histogram(list(sides.elements()), 8)
        bins = zip(edges, edges[1:], counts, strict=False)
        sizes = {f"{low:.0f} to {high:.0f} pixels": int(count) for low, high, count in bins}
    charts = {"Examples by class": data.class_counts, f"Shorter side, of {counted(sides.total(), 'image')}": sizes}
    columns = "".join(
        f"<div>{markup.paragraph(title, bold=True)}{markup.bars(bars)}</div>" for title, bars in charts.items() if bars
    )
    return f'<div style="display:flex;flex-wrap:wrap;gap:2em">{columns}</div>'
