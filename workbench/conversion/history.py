"""What a conversion does to the pixels, and what has been done to them since they were photos."""

from dataclasses import replace
from itertools import groupby

from msgspec import UNSET

from workbench.data.combined import Combined
from workbench.errors import WorkbenchError
from workbench.image import deep
from workbench.image.preparation import Preparation, range_in, reading_in, sizings, with_reading, without_reading


def with_range(asked: Preparation, source: Combined, is_copy: bool) -> Preparation:
    """Add the one range and the one background by which the sources' images become 8-bit."""
    if asked.value_range is not UNSET and source.schema.is_converted:
        raise WorkbenchError(
            f"The records in {source.path} have 8 bits already. Convert the original images.",
            advice="Or leave out {value_range=}.",
        )
    source.check_ranges(range_in([asked]))
    if source.schema.mixed_scales and asked.value_range is UNSET:
        raise deep.scale_question(source.schema.mixed_scales)
    if is_copy or source.schema.is_converted:
        return asked
    reading = reading_in(source.schema.history)
    if asked.value_range is UNSET:
        return replace(asked, value_range=reading.value_range, background=reading.background)
    source.notes = [note for note in source.notes if not deep.is_range_note(note)]
    source.notes.append(deep.in_words(asked.value_range))
    return replace(asked, background=reading.background)


def history_after(source: Combined, preparation: Preparation) -> tuple[Preparation, ...]:
    """Return what has been done to the images since they were photos, this conversion included."""
    histories = [without_reading([*part.schema.history, preparation]) for part in source.parts]
    steps = [step for step, _ in groupby(histories[0])]  # Drop consecutive repeats.
    if len({tuple(sizings(history)) for history in histories}) > 1:
        if preparation.size is None:
            source.check_sizes()
        steps = without_reading([preparation])
        source.notes.append(f"The sources had been sized in different ways. New images are prepared {steps[0]}.")
    reading = reading_in([preparation, *source.schema.history])
    return with_reading(steps or [preparation], value_range=reading.value_range, background=reading.background)
