"""The browser's background work. Each job gives the fields of BrowserState that it changes."""

from collections.abc import Callable
from typing import Any

from workbench._util.progress import Watcher
from workbench.data import tabular
from workbench.data.dataset import (
    Dataset,
)
from workbench.errors import WorkbenchError, brief, counted
from workbench.explore.audit import audit
from workbench.explore.embedding import Embeddings, check_embeddings, checkable_classes, embed
from workbench.panels.browse import examples
from workbench.panels.browse.browser_state import MISTAKES, OUTLIERS, SUSPECTS, Subset
from workbench.tfrecord.records import Records
from workbench.viz import markup

Changes = dict[str, Any]


def opened(
    opener: Callable[..., Dataset], space: Embeddings | None, mistakes: Dataset | None, progress: Watcher
) -> Changes:
    data = opener(progress=progress)
    found: Changes = {
        "records": data,
        "summary": markup.paragraph(data._summary(), bold=True) + markup.notices(data.notes),
        "charts": examples.charts(data),
        "column_names": tuple(tabular.column_names(data._catalog, data._spread(16))),
        "subsets": {},
    }
    if space is not None:
        found |= _lists_and_map(data, check_embeddings(space, data), progress)
    if mistakes is not None:
        found["subsets"][MISTAKES] = mistakes_in(data, mistakes)
        found |= {"subset": MISTAKES, "color": MISTAKES}
    return found


def audited(data: Dataset, *, space: Embeddings | None, progress: Watcher) -> Changes:
    findings, kinds = audit(data, embeddings=space, progress=progress), dict[str, dict[int, None]]()
    for finding in findings:
        kinds.setdefault(finding.kind, {}).update(dict.fromkeys(finding.records))
    report, verdict = findings._repr_html_(), f"{counted(len(findings), 'finding')}. Choose a kind under Show."
    return {
        "findings": findings,
        "audited_with": space,
        "report": report,
        "verdict": markup.notice(verdict) if findings else report,
        "subsets": {kind: Subset.of(data.select(indices)) for kind, indices in kinds.items()},
    }


def explored(data: Dataset, *, progress: Watcher) -> Changes:
    space = embed(data, progress=progress)
    found = _lists_and_map(data, space, progress)
    counts = " and ".join(counted(len(one.data), name.removesuffix("s")) for name, one in found["subsets"].items())
    verdict = f"Found {counts}: see Show. Drag around points on the map. Audit now finds altered copies too."
    return found | {"verdict": markup.notices([verdict, *space.notes], "info")}


def verified(records: Records, *, progress: Watcher) -> Changes:
    faults = "".join(markup.notice(fault, "error") for fault in records.verify(progress=progress)[:50])
    return {"verdict": faults or markup.notice("Every checksum is right.", "success")}


def _lists_and_map(data: Dataset, space: Embeddings, progress: Watcher) -> Changes:
    subsets = {}
    if len(checkable_classes(space.data)) > 1:
        suspects = space.suspect_labels(progress=progress)
        subsets[SUSPECTS] = Subset(data._remarked(suspects._remarks), "space.suspect_labels()")
    subsets[OUTLIERS] = Subset(data._remarked(space.outliers(progress=progress)._remarks), "space.outliers()")
    return {"space": space, "map": space.map(progress=progress), "subsets": subsets}


def mistakes_in(data: Dataset, mistakes: Dataset) -> Subset:
    if not isinstance(mistakes, Dataset):
        raise WorkbenchError(
            f"mistakes is {brief(mistakes)}. Give a selection of the dataset, such as evaluation.worst."
        )
    own, theirs = data._catalog, mistakes._catalog
    if len(own) != len(theirs) or any(own.digest(index) != theirs.digest(index) for index in mistakes._spread(8)):
        raise WorkbenchError(f"These mistakes were made on {mistakes.path}, and not on {data.path}. Open that instead.")
    remarks = mistakes._remarks
    return Subset.of(data._remarked(remarks).select(mistakes.indices) if remarks else data.select(mistakes.indices))
