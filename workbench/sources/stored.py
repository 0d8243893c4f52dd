"""Records as a source: to reshuffle, resplit, merge, rescue, or apply decisions."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench.errors import BadPicture, WorkbenchError, listed
from workbench.pictures import Picture
from workbench.records.decisions import Decision, Decisions
from workbench.records.example import Example
from workbench.records.manifest import Skipped
from workbench.records.naming import SPLITS
from workbench.records.reader import Records
from workbench.records.store import Store
from workbench.sources.listing import UNSPLIT, Listing


@dataclass(frozen=True)
class RecordReader:
    store: Store
    indices: NDArray[np.int64]

    def name(self, position: int) -> str:
        index = int(self.indices[position])
        return self.store.filenames[index] or f"{self.store.path.name}#{index}"

    def read(self, position: int) -> tuple[Picture, bool]:
        # Already stored, so it is kept the way up that it is shown.
        return Example(self.store, int(self.indices[position]))._picture(), False

    def record(self, position: int) -> bytes:
        return self.store.read(int(self.indices[position]))


def needs_copying(records: Records) -> bool:
    """Whether writing only an image and a label would lose what these records are about."""
    layout = records.layout
    if layout.image_key is None or layout.mask_key or len(records._store.picture_keys) > 1:
        return True
    has_boxes = bool(layout.box_keys) and any(example.features.get(layout.box_keys[0]) for example in records)
    unlabelled = records.indices[records._class_indices() < 0].tolist()
    return has_boxes or any(_is_readable(records._store, index) for index in unlabelled)


def _is_readable(store: Store, index: int) -> bool:
    """A record that has gone bad has no label either, but it is skipped and not copied."""
    try:
        store.read(index)
    except BadPicture:
        return False
    return True


def list_records(records: Records, decisions: Sequence[Decision]) -> Listing:
    store, indices, classes = records._store, records.indices, records._class_indices().copy()
    class_names, kept, ignored = records.class_names, np.ones(len(records), bool), []
    for decision in decisions:
        here = indices == decision.record
        if decision.class_name is None and here.any():
            kept &= ~here
            ignored.append(
                Skipped(decision.filename or f"{store.path.name}#{decision.record}", "dropped by a decision")
            )
        elif decision.class_name is not None and here.any():
            class_names += [decision.class_name] * (decision.class_name not in class_names)
            classes[here] = class_names.index(decision.class_name)
    by_shard = [SPLITS.index(shard.split) if shard.split else UNSPLIT for shard in store.shards]
    splits = np.repeat(by_shard, np.diff(store.starts)).astype(np.int8)[indices]
    shards = {store.shards[n].path for n in np.unique(np.searchsorted(store.starts, indices, "right") - 1)}
    bad = [
        Skipped(fault.path.name + ("" if fault.record is None else f", record {fault.record}"), fault.reason)
        for fault in store.damage
        if fault.path in shards or not records._view
    ]
    notes = [f"Guess: {guess}" for guess in records.guesses]
    return Listing(RecordReader(store, indices[kept]), class_names, classes[kept], splits[kept], ignored, bad, notes)


def unused_features(records: Records) -> list[str]:
    """A note on the features that a conversion does not carry over."""
    layout = records.layout
    used = {layout.image_key, layout.label_key, layout.text_key, layout.filename_key, "image/height", "image/width"}
    present: dict[str, None] = {}
    for position in range(min(8, len(records))):
        with suppress(BadPicture):  # the conversion names it
            present |= {key: None for key, values in records[position].features.items() if values}
    left = [key for key in present if key not in {*used, *layout.size_keys}]
    return [f"These features of {records.path.name} are not carried over: {listed(left)}."] if left else []


def share_out(decisions: Decisions, sources: Sequence[Records]) -> list[list[Decision]]:
    """For each of the sources, the decisions that were made on it."""

    def fits(decision: Decision, records: Records) -> bool:
        try:
            in_range = 0 <= decision.record < records._store.starts[-1]
            return in_range and Example(records._store, decision.record)._digest == decision.digest
        except BadPicture:
            return False

    made = list(decisions)
    shares = [[decision for decision in made if fits(decision, records)] for records in sources]
    if strays := set(made).difference(*shares):
        raise WorkbenchError(
            f"{decisions.path} has decisions on records that are not in this source, such as record "
            f"{min(stray.record for stray in strays)}. Convert the records on which they were made."
        )
    return shares
