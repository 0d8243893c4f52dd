"""`convert`'s options, checked, and the task and the plan that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench import files
from workbench.conversion import planning
from workbench.conversion.spooling import Prepared, Task
from workbench.conversion.storage import Storage
from workbench.errors import WorkbenchError, check_choice, check_number, check_seed, check_size, counted
from workbench.parallel import cores
from workbench.records import naming
from workbench.records.decisions import Decision, Decisions
from workbench.records.manifest import Skipped
from workbench.records.reader import Records
from workbench.sources import stored
from workbench.sources.listing import UNSPLIT, Listing, Source, merged

LAYOUTS = ("imagenet", "simple")
TRAIN_SIZE = 0.8


@dataclass(frozen=True, kw_only=True)
class Settings:
    train_size: float | None = None
    test_size: float = 0.0
    seed: int = 0
    class_names: naming.ClassNames | None = None
    size: int | Sequence[int] | None = None
    fit: str = "crop"
    encoding: str = "keep"
    layout: str = "imagenet"
    shards: int | None = None
    decisions: Decisions | files.PathLike | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        check_number("train_size", TRAIN_SIZE if self.train_size is None else self.train_size, 0, 1)
        check_number("test_size", self.test_size, 0, 1)
        if sum(self.shares) > 1 + 1e-6:
            raise WorkbenchError(
                f"train_size {self.shares[0]} and test_size {self.test_size} add up to more than 1. "
                "Lower one of them: what they leave is the validation split."
            )
        check_seed(self.seed)
        check_choice("layout", self.layout, LAYOUTS)
        if self.storage.encoding == "raw" and self.layout != "simple":
            raise WorkbenchError('encoding="raw" needs layout="simple": the imagenet layout holds JPEG or PNG.')
        for name, count in (("shards", self.shards), ("workers", self.workers)):
            if count is not None:
                check_number(name, count, 1, 99_999, whole=True)

    @property
    def storage(self) -> Storage:
        return Storage(None if self.size is None else check_size(self.size), self.fit, self.encoding)

    @property
    def shares(self) -> tuple[float, float, float]:
        train = TRAIN_SIZE if self.train_size is None else float(self.train_size)
        return train, max(0.0, round(1 - train - self.test_size, 9)), float(self.test_size)

    @property
    def asks_for_split(self) -> bool:
        return self.train_size is not None or self.test_size > 0

    @property
    def threads(self) -> int:
        return self.workers or cores()

    def for_manifest(self) -> dict[str, Any]:
        kept = {name: getattr(self, name) for name in ("test_size", "seed", "fit", "encoding", "layout", "shards")}
        return {"train_size": self.shares[0], "size": self.storage.size, **kept}

    def task(self, sources: Sequence[Source | Records]) -> Task:
        records = [source for source in sources if isinstance(source, Records)]
        copying = any(map(stored.needs_copying, records))
        decisions = self._decisions_for(records)
        if copying:
            self._check_copying(sources, [decision for share in decisions for decision in share])
        shares = iter(decisions)
        listing = merged(
            [self._list(source, next(shares) if isinstance(source, Records) else [], copying) for source in sources]
        )
        if self.class_names is not None:
            listing = _named(listing, naming.given_names(self.class_names))
        return Task(listing, self.storage, "copied" if copying else self.layout, range(len(listing.class_names)))

    def plan(self, task: Task, prepared: Prepared) -> list[planning.ShardPlan]:
        sound: NDArray[np.int64] = np.flatnonzero(prepared.rows["length"])
        listing, rows = task.listing, prepared.rows[sound]
        splits = planning.assign_splits(
            listing.classes[sound], listing.splits[sound], rows["digest"], self.shares, self.seed
        )
        return planning.plan_shards(sound, splits, rows["length"].astype(np.int64), self.shards, self.seed)

    def _list(self, source: Source | Records, decisions: list[Decision], copying: bool) -> Listing:
        if isinstance(source, Records):
            listing = stored.list_records(source, decisions)
            notes = ["The records are copied with all their features."] if copying else stored.unused_features(source)
            splits = np.full_like(listing.splits, UNSPLIT) if self.asks_for_split else listing.splits
            return replace(listing, splits=splits, notes=listing.notes + notes)
        listing = source._list()
        if len(listing) and (listing.splits != UNSPLIT).all():
            how = " To split anew, convert the result once more with train_size." if self.asks_for_split else ""
            return replace(listing, notes=[*listing.notes, f"The source's own splits are kept.{how}"])
        return listing

    def _decisions_for(self, records: list[Records]) -> list[list[Decision]]:
        if self.decisions is None:
            return [[] for _ in records]
        if isinstance(self.decisions, Decisions):
            return stored.share_out(self.decisions, records)
        return stored.share_out(Decisions(files.existing_path(self.decisions)), records)

    def _check_copying(self, sources: Sequence[Source | Records], decisions: list[Decision]) -> None:
        relabels = any(decision.class_name is not None for decision in decisions)
        changes = self.storage != Storage(fit=self.fit) or self.layout != "imagenet" or self.class_names is not None
        if len(sources) > 1 or relabels or changes:
            raise WorkbenchError(
                "These records hold boxes, masks, several images, no image or no label, so they can only be "
                "copied whole. Give them as the only source (wb.open_records takes a list of files), "
                "without size, encoding, layout, class_names or decisions that relabel."
            )


def _named(listing: Listing, names: list[str] | dict[int, str]) -> Listing:
    """Number the classes as given. Classes that are bare numbers take the names at those numbers."""
    in_order = [names[number] for number in sorted(names)] if isinstance(names, dict) else names
    own = listing.class_names
    if all(name.isdecimal() for name in own) and not set(own) & set(in_order):
        by_number = naming.numbered(names, map(int, own))
        if by_number and len({int(name) for name in own}) == len(own):
            listing = replace(listing, class_names=[by_number[int(name)] for name in own])
    return listing.renumbered(in_order)


def bad_items(task: Task, prepared: Prepared) -> list[Skipped]:
    name = task.listing.reader.name
    return task.listing.bad + [Skipped(name(position), reason) for position, reason in sorted(prepared.faults.items())]


def refuse(bad: list[Skipped], way_out: str) -> WorkbenchError:
    lines = "".join(f"\n  {name}: {reason}" for name, reason in bad)
    return WorkbenchError(f"Nothing was written, because of {counted(len(bad), 'corrupt file')}:{lines}\n{way_out}")
