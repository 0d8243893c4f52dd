"""What the browser shows: a dataset, the lists that were found in it, and the filters."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from workbench.data.dataset import Dataset, Remark
from workbench.data.splits import SPLITS
from workbench.explore.embedding import Embeddings, Map
from workbench.panels.base.python import call, changed_from
from workbench.panels.browse.scatter import Coloring
from workbench.viz.findings import Findings

MISTAKES, SUSPECTS, OUTLIERS = "mistakes", "suspect labels", "outliers"
SIMILAR, LASSOED, DECIDED = "similar", "lassoed", "decided"


class Subset(NamedTuple):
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
    summary: str = ""  # HTML, as `charts` and the three results below
    charts: str = ""
    column_names: tuple[str, ...] = ()

    subsets: Mapping[str, Subset] = field(default_factory=dict)
    subset: str | None = None
    split: str | None = None
    class_name: str | None = None
    filename: str = ""
    column: str | None = None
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
    report: str = ""
    verdict: str = ""

    out: str = ""
    overwrite: bool = False
    written: str = ""
    applied: tuple[str, ...] = ()  # the Python that wrote it

    def filtered(self) -> Shown:
        assert self.records is not None
        start, python = self.subsets[self.subset] if self.subset else (self.records, "records")
        data = start
        if self.split:
            data = data.splits[self.split] if self.split in data.splits else data[:0]
        data = data.filter(self.class_name, filename=self.filename or None)
        if self.column:
            data = data.sorted_by(self.column, descending=self.descending)
        selections = data._origin.selections[len(start._origin.selections) :]
        # What the model or the embeddings said of an image follows it into any list.
        lists = [self.subsets[name].data for name in (SUSPECTS, MISTAKES) if name in self.subsets]
        remarks = {index: remark for one in (*lists, start) for index, remark in one._remarks.items()}
        return Shown(data, python + "".join(map(str, selections)), remarks)

    def colors(self) -> list[str]:
        """The ways to colour the map."""
        return ["class", "split", *(name for name in (MISTAKES, SUSPECTS, OUTLIERS) if name in self.subsets)]

    def coloring(self) -> Coloring:
        assert self.space is not None and self.records is not None
        source, indices = self.records._catalog, self.space.data.indices
        if self.color == "split":
            return Coloring(source.splits[indices], SPLITS, "no split")
        classes = self.space.data._class_indices
        if self.color == "class":
            return Coloring(classes, source.classes.names, "no label")
        is_listed = np.isin(indices, self.subsets[self.color].data.indices)
        return Coloring(np.where(is_listed, classes, -1), source.classes.names, "all others")

    def lines(self) -> list[str]:
        if self.records is None:
            return ["# Choose some records first."]
        lines = [f"records = {self.records._origin!r}"]
        if self.space:
            lines.append("space = " + call("wb.embed", "records", **changed_from({}, {"preset": self.space.preset})))
        if self.findings is not None:
            lines.append(f"findings = wb.audit(records{', embeddings=space' if self.audited_with else ''})")
        if self.shown:
            lines.append(f"shown = {self.shown.python}")
        return [*lines, *self.applied]
