"""What a conversion does to the pixels, and what has been done to them since they were photos."""

from dataclasses import replace

from msgspec import UNSET

from workbench.data.combined import Combined, sized_differently
from workbench.data.source import Source
from workbench.errors import WorkbenchError, warn
from workbench.image.deep import in_words
from workbench.image.preparation import Preparation, range_in, sizings
from workbench.tfrecord.source import RecordSource


def with_range(asked: Preparation, source: Combined, is_copy: bool) -> Preparation:
    """With one range of values for all the deep pixels in the sources."""
    if asked.value_range is not UNSET and all(map(_is_eight_bit, source.parts)):
        raise WorkbenchError(
            f"The records in {source.path} have 8 bits already. Convert the original images.",
            advice="Or leave out {value_range=}.",
        )
    own = [found for part in source.parts if not _is_eight_bit(part) and (found := range_in(part.schema.history))]
    if is_copy or not (own or asked.value_range):
        return asked
    value_range = range_in([asked]) or (min(low for low, _ in own), max(high for _, high in own))
    if set(own) != {value_range}:
        source.notes = [note for note in source.notes if not any(in_words(one) in note for one in own)]
        source.notes.append(in_words(value_range))
    return replace(asked, value_range=value_range)


def history_after(source: Combined, preparation: Preparation) -> tuple[Preparation, ...]:
    """What has been done to the images since they were photos, this conversion included."""
    is_ranged = preparation.value_range is not UNSET  # which then stands for the range that a source guessed
    pasts = [part.schema.history if _is_eight_bit(part) or not is_ranged else () for part in source.parts]
    histories = [(*past, preparation) for past in pasts]
    if len({tuple(sizings(history)) for history in histories}) > 1:
        source.notes.append(sized_differently(source.parts))
        warn(source.notes[-1])
        return (preparation,)
    changes = [one for one in histories[0] if one.changes_images]
    return tuple(one for n, one in enumerate(changes) if changes[n - 1 : n] != [one]) or (preparation,)


def _is_eight_bit(source: Source) -> bool:
    """Whether a conversion has made it so."""
    return isinstance(source, RecordSource) and source.manifest is not None and not source.manifest.is_copy
