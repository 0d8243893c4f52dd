"""Analysis: what has been found in one dataset. Its methods are slow, so the browser calls them in the background."""

from typing import NamedTuple

from workbench._util.progress import Watcher
from workbench.data.dataset import Dataset
from workbench.errors import counted, keywords
from workbench.explore.audit import audit
from workbench.explore.embedding import Embeddings, Map, check_embeddings, checkable_classes, embed
from workbench.panels.browse.remedies import KINDS, OUTLIERS, SUSPECTS
from workbench.viz.findings import Finding

_SIMILAR_COUNT = 48  # images
_SEARCH_CODE = {SUSPECTS: "space.suspect_labels()", OUTLIERS: "space.outliers()"}


class Subset(NamedTuple):
    """Some examples that the list under “Show” offers."""

    data: Dataset
    python: str = ""  # the code that gives `data`, unless `data` is a selection from `records`


class Analysis:
    def __init__(self, data: Dataset, embeddings: Embeddings | None) -> None:
        self.data = data
        self.space: Embeddings | None = None
        self.map: Map | None = None
        self.subsets: dict[str, Subset] = {}  # by the kind of finding
        self.has_checked_labels = False
        self._findings: list[Finding] = []
        self._audit_line = ""
        self._unchecked_space = embeddings

    def embed(self, progress: Watcher) -> Embeddings:
        if self.space is None:
            unchecked = self._unchecked_space
            self._unchecked_space = None  # if these are refused, the next try makes its own
            self.space = (
                check_embeddings(unchecked, self.data) if unchecked is not None else embed(self.data, progress=progress)
            )
        return self.space

    def draw_map(self, progress: Watcher) -> None:
        self.map = self.map or self.embed(progress).map(progress=progress)

    def similar(self, index: int, progress: Watcher) -> Subset:
        similar = self.embed(progress).similar(index, _SIMILAR_COUNT)
        return Subset(self.data._remarked(similar._remarks), f"space.similar({index}, count={_SIMILAR_COUNT})")

    def check_labels(self, progress: Watcher) -> str:
        """Look for suspect labels and outliers, and say how many there are."""
        space = self.embed(progress)
        searches = {SUSPECTS: space.suspect_labels, OUTLIERS: space.outliers}
        if len(checkable_classes(space.data)) < 2:
            del searches[SUSPECTS]
        counts = []
        for kind, search in searches.items():
            examples = self.data._remarked(search(progress=progress)._remarks)
            counts.append(counted(len(examples), kind.replace("-", " ")))
            if len(examples):
                self.subsets = self.subsets | {kind: Subset(examples, _SEARCH_CODE[kind])}
        self.has_checked_labels = True
        return f"Found {' and '.join(counts)}."

    def audit(self, progress: Watcher) -> int:
        """Run the audit, and return its number of findings."""
        self._findings = list(audit(self.data, embeddings=self.space, progress=progress))
        self._audit_line = f"findings = wb.audit(records{', embeddings=space' if self.space else ''})"
        audited = {}
        for kind in KINDS:
            indices = [index for finding in self.findings_of(kind) for index in finding.records]
            if kind not in _SEARCH_CODE and self.findings_of(kind):
                audited[kind] = Subset(self.data.select(dict.fromkeys(indices)))
        self.subsets = self.subsets | audited
        return len(self._findings)

    def findings_of(self, kind: str) -> list[Finding]:
        if kind in _SEARCH_CODE and kind in self.subsets:
            indices = self.subsets[kind].data.indices.tolist()
            words = "may be in the wrong class" if kind == SUSPECTS else "unlike all others"
            return [Finding(kind, f"{counted(len(indices), 'image')} {words}. Keep those that are right.", indices)]
        return [finding for finding in self._findings if finding.kind == kind]

    def lines(self) -> list[str]:
        lines = []
        if self.space is not None:
            lines.append(f"space = wb.embed(records{keywords({'preset': self.space.preset or None})})")
        if self._audit_line:
            lines.append(self._audit_line)
        return lines
