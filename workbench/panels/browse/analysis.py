"""Analysis: what has been found in one dataset. Its methods are slow, so the browser calls them in the background."""

from typing import NamedTuple

from workbench._util.progress import Watcher
from workbench.data.dataset import Dataset
from workbench.errors import counted
from workbench.explore.audit import audit
from workbench.explore.embedding import Embeddings, Map, check_embeddings, checkable_classes, embed
from workbench.panels.base.settings import call
from workbench.panels.browse.remedies import KINDS, OUTLIERS, SUSPECTS
from workbench.viz.findings import Finding

_SIMILAR_COUNT = 48  # images


class Subset(NamedTuple):
    """Some examples that the list under “Show” offers."""

    data: Dataset
    python: str = ""  # that gives them, if it is not a selection from `records`


class Analysis:
    def __init__(self, data: Dataset, embeddings: Embeddings | None) -> None:
        self.data = data
        self.space: Embeddings | None = None
        self.map: Map | None = None
        self.audited: dict[str, Subset] = {}  # by the kind of finding
        self.remarked: dict[str, Subset] | None = None  # suspect labels and outliers, once they have been sought
        self._findings: list[Finding] = []
        self._audit_line = ""
        self._unchecked_space = embeddings

    def embed(self, progress: Watcher) -> Embeddings:
        if self.space is None:
            unchecked = self._unchecked_space
            self._unchecked_space = None  # if these are refused, the next try makes its own
            self.space = (
                embed(self.data, progress=progress) if unchecked is None else check_embeddings(unchecked, self.data)
            )
        return self.space

    def draw_map(self, progress: Watcher) -> None:
        self.map = self.embed(progress).map(progress=progress)

    def similar(self, index: int, progress: Watcher) -> Subset:
        similar = self.embed(progress).similar(index, _SIMILAR_COUNT)
        return Subset(self.data._remarked(similar._remarks), f"space.similar({index}, count={_SIMILAR_COUNT})")

    def check_labels(self, progress: Watcher) -> str:
        """Look for suspect labels and outliers, and say how many there are."""
        space = self.embed(progress)
        lists = {}
        if len(checkable_classes(space.data)) > 1:
            lists[SUSPECTS] = Subset(space.suspect_labels(progress=progress), "space.suspect_labels()")
        lists[OUTLIERS] = Subset(space.outliers(progress=progress), "space.outliers()")
        self.remarked = {
            kind: Subset(self.data._remarked(data._remarks), python)
            for kind, (data, python) in lists.items()
            if len(data)
        }
        counts = [counted(len(data), kind.replace("-", " ")) for kind, (data, _) in lists.items()]
        return f"Found {' and '.join(counts)}."

    def audit(self, progress: Watcher) -> int:
        """Run the audit, and return its number of findings."""
        space = self.space
        self._findings = list(audit(self.data, embeddings=space, progress=progress))
        self._audit_line = f"findings = wb.audit(records{', embeddings=space' if space else ''})"
        audited = {}
        for kind in KINDS:
            if kind not in (SUSPECTS, OUTLIERS) and self.findings_of(kind):
                indices = dict.fromkeys(index for finding in self.findings_of(kind) for index in finding.records)
                audited[kind] = Subset(self.data.select(indices))
        self.audited = audited
        return len(self._findings)

    def findings_of(self, kind: str) -> list[Finding]:
        if self.remarked and kind in self.remarked:
            indices = self.remarked[kind].data.indices.tolist()
            words = "may be in the wrong class" if kind == SUSPECTS else "unlike all others"
            return [Finding(kind, f"{counted(len(indices), 'image')} {words}. Keep those that are right.", indices)]
        return [finding for finding in self._findings if finding.kind == kind]

    def lines(self) -> list[str]:
        lines = [self._audit_line] if self._audit_line else []
        if self.space is not None:
            options = {"preset": self.space.preset} if self.space.preset else {}
            lines.insert(0, "space = " + call("wb.embed", "records", **options))
        return lines
