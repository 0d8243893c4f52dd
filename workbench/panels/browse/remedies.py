"""The kinds of findings as the browser lists them, and which examples each one's button acts on."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from workbench.explore.audit import IMBALANCE
from workbench.panels.browse.review import Review
from workbench.viz.findings import Finding

SUSPECTS = "suspect-label"
OUTLIERS = "outlier"
# The kinds that no decision fixes, with the options of the conversion that does.
REWRITES: dict[str, dict[str, Any]] = {"undecodable": {"skip_bad": True}, "class-order": {"layout": None}}


def _all(review: Review, indices: Sequence[int]) -> Sequence[int]:
    return indices


def _copies(review: Review, indices: Sequence[int]) -> Sequence[int]:
    """Choose the copies to drop: all but the best, or none if their labels differ.

    The best is a checked one, else a held-out one, else the largest.
    """
    catalog = review.data._catalog

    def worth(index: int) -> tuple[bool, int, int]:
        is_checked = index in review.marks
        area = math.prod(catalog.image(index).shape[:2])
        return is_checked, catalog.splits[index], area

    if len(indices) < 2 or len(set(map(review.class_of, indices))) > 1:
        return []
    return sorted(indices, key=worth, reverse=True)[1:]


def _leaked(review: Review, indices: Sequence[int]) -> Sequence[int]:
    """Choose the leaked copies to drop. Those in test stay, or those in validation if test has none."""
    splits = review.data._catalog.splits
    last_split = max((splits[index] for index in indices), default=0)
    return [index for index in indices if splits[index] < last_split]


def _surplus(review: Review, _: Sequence[int]) -> Iterator[int]:
    """Choose examples to drop from the classes that are several times as large as the smallest."""
    counts = {name: review.class_counts[name] for name in review.class_names if review.class_counts[name]}
    most = IMBALANCE * min(counts.values()) - 1
    for name, count in counts.items():
        yield from review.of_class(review.data, name)._spread(max(0, count - most))


class Kind(NamedTuple):
    title: str
    button: str
    pick: Callable[[Review, Sequence[int]], Iterable[int]] = _all  # picks from one finding's examples


KINDS = {
    SUSPECTS: Kind("Suspect labels", "Accept the suggestions"),
    "label-conflict": Kind("Label conflicts", "Drop them all"),
    "duplicate": Kind("Duplicates", "Drop the copies", _copies),
    "near-duplicate": Kind("Near-duplicates", "Drop the copies", _copies),
    "split-leak": Kind("Leaked copies", "Drop the training copies", _leaked),
    "group-leak": Kind("Leaked groups", "Drop the training images", _leaked),
    "low-quality": Kind("Low quality", "Drop them all"),
    OUTLIERS: Kind("Outliers", "Drop them all"),
    "imbalance": Kind("Imbalance", "Thin out the large classes", _surplus),
    "undecodable": Kind("Corrupt", "Write a dataset without them"),
    "class-order": Kind("Not shuffled", "Write a shuffled dataset"),
}


def examples_to_fix(review: Review, findings: Sequence[Finding]) -> list[int]:
    """List the examples that the findings' button acts on. What the user has decided already stays as it is."""
    indices: list[int] = []
    for finding in findings:
        indices += KINDS[finding.kind].pick(review, _not_dropped(review, finding))
    return [index for index in dict.fromkeys(indices) if index not in review.marks]


def is_settled(review: Review, finding: Finding) -> bool:
    """Tell whether the user has dealt with a finding."""
    if finding.kind == "label-conflict":
        return len(set(map(review.class_of, _not_dropped(review, finding)))) < 2
    if finding.kind in REWRITES or not any(index in review.marks for index in finding.records):
        return False
    return not examples_to_fix(review, [finding])


def _not_dropped(review: Review, finding: Finding) -> list[int]:
    return [int(index) for index in finding.records if review.marks.get(index) != "dropped"]
