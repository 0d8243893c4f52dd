"""ConvertModel: a source, what a conversion would make of it, and the conversion."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.conversion.options import ConvertOptions
from workbench.conversion.plan import open_sources, plan_task
from workbench.conversion.survey import Survey, survey
from workbench.data.dataset import Dataset
from workbench.data.decisions import Decision, located
from workbench.errors import Choice, CorruptImage, WorkbenchError, counted
from workbench.formats.detect import open_dataset
from workbench.panels.base.model import Fix, Notice
from workbench.panels.base.session import Session
from workbench.panels.base.settings import changed_from, free_name, not_yet_run, settings_of
from workbench.panels.base.source import Conversion, SourceModel
from workbench.tfrecord.records import Records

SETTINGS = settings_of(
    ConvertOptions,
    *("train_size", "test_size", "seed", "size", "fit", "encoding", "layout", "shards", "value_range", "skip_bad"),
)
_MOST_PREVIEWS = 6  # only so many of a question's choices get a preview, since each opens the source once more


class Question(NamedTuple):
    text: str
    choices: list[Choice]


class ConvertModel(SourceModel):
    def __init__(self, out: files.PathLike | None = None, session: Session | None = None) -> None:
        super().__init__(session)
        self.out = str(out or free_name("records"))
        self.records: Records | None = None
        self.labels |= {setting.name: setting.label for setting in SETTINGS}
        self._checking = self.long_runner()
        self._previewing = self.runner()
        self.forget()

    @property
    def options(self) -> dict[str, Any]:
        return self.session.convert_options

    @property
    def decisions(self) -> list[Decision]:
        """The changes from the Browse tab that a conversion would apply."""
        return self.session.decisions_on(self.source) if self.source is not None and self._applies_decisions else []

    def forget(self) -> None:
        self._checking.cancel()
        self._previewing.cancel()
        self.session.source = None
        self.images: Dataset | None = None  # all that would be written, with the classes taking turns
        self.shown: Dataset | None = None
        self.class_counts: dict[str, int] = {}
        self.class_name: str | None = None  # if set, only this class is shown
        self.survey: Survey | None = None
        self.question: Question | None = None
        self.previews: dict[str, Dataset | None] = {}  # what each of the question's choices would give, by its label
        self._ran: Conversion | None = None
        self._applies_decisions = True

    def inspect(self, data: Dataset, progress: Watcher) -> Dataset:
        return _classes_in_turn(Dataset(plan_task(open_sources(data, progress), ConvertOptions()).catalog))

    def on_opened(self, data: Dataset, inspection: Dataset) -> None:
        self.images = self.shown = inspection
        self.class_counts = inspection.class_counts
        self.session.share("source", data)
        self._check()

    def on_question(self, error: Exception) -> None:
        super().on_question(error)
        if isinstance(error, WorkbenchError) and error.choices:
            text = self.without_python(error._message)
            if any(choice.options.get("format") == "unlabelled" for choice in error.choices):
                text += " To label the images yourself, open their folder in the browser."
            self.question = Question(text, error.choices)
            for label, options in error.choices[:_MOST_PREVIEWS]:
                work = partial(_opened_if_possible, self.argument, options)
                self._previewing.submit(work, partial(self.previews.__setitem__, label), queues=True)

    def show_class(self, name: str | None) -> None:
        assert self.images is not None
        self.class_name = name
        self.shown = self.images.filter(name)

    def set_option(self, name: str, value: Any) -> None:
        self.session.convert_options = changed_from(ConvertOptions, self.options | {name: value})
        if (name, value) == ("encoding", "raw"):  # only the simple layout holds raw pixels
            self.options["layout"] = "simple"
        if name != "skip_bad":
            self._check()

    def convert(self, **remedies: Any) -> None:
        if self.source is None:
            raise WorkbenchError("There is no source to convert. Choose one first.")
        decisions, lost_count = _carried_over(self.decisions, self.source)
        conversion = Conversion(self.source, self.out, self.options | remedies, decisions)

        def start() -> None:
            self._checking.cancel()
            self.write(conversion, partial(self._on_written, conversion), partial(self.convert, **remedies))

        if lost_count:
            self.refuse(
                f"This source has no match for {counted(lost_count, 'decision')} from the Browse tab. To keep all "
                "decisions, apply them there, and then choose the new dataset under “From”.",
                Fix("Convert without those", start),
            )
        start()

    def banners(self) -> list[Notice]:
        return [] if self.question else super().banners()  # a question fills the body instead

    def problems(self) -> list[Notice]:
        if self.images is None or self.error:
            return []
        problems = []
        if self.survey and self.survey.bad and not self.options.get("skip_bad") and not self._ran:
            name, reason = self.survey.bad[0]
            text = f"{counted(len(self.survey.bad), 'file')} cannot be read, such as {name}: {reason}."
            skip = Fix("Skip them", partial(self.set_option, "skip_bad", True))
            problems.append(Notice(text, "warn", [skip, Fix("Look again", self.reopen)]))
        if self.decisions:
            text = f"Convert also applies {counted(len(self.decisions), 'decision')} from the Browse tab."
            ignore = Fix("Do not apply them", partial(setattr, self, "_applies_decisions", False))
            problems.append(Notice(text, "info", [ignore]))
        if not self._ran:
            problems += [Notice(note, "info") for note in self.images._catalog.notes_of("doubt", "guess", "groups")]
        return problems

    def forecast(self) -> str:
        """Say what the conversion would write."""
        if self.survey is None:
            return ""
        splits = ", ".join(f"{count:,} {split}" for split, count in self.survey._split_counts.items())
        if self.decisions:
            splits += " before the decisions"
        sizes = list(self.survey.sizes)
        is_one_size = len(sizes) == 1 and all(sizes[0])  # records that are copied whole are not measured
        images = "all {} × {}".format(*sizes[0]) if is_one_size else "images keep their sizes"
        return f"{splits} · {files.byte_size(self.survey.expected_bytes)} · {images}"

    def lines(self) -> list[str]:
        if self.source is None:
            return ["# Choose a source first."]
        decisions, _ = _carried_over(self.decisions, self.source)
        planned = Conversion(self.source, self.out, self.options, decisions)
        shown = self._ran or planned
        lines = [f"source = {shown.source._origin!r}", *shown.lines("source")]
        if planned.lines("", overwrite=None) != shown.lines("", overwrite=None):  # `overwrite` may differ
            lines += not_yet_run(*planned.lines("source"))
        return lines

    def _check(self) -> None:
        """Decode every image and plan the splits, so that the forecast is exact."""
        self._checking.cancel()
        self.survey = None
        ConvertOptions(**self.options)  # refuses a wrong value at once
        if self.source is not None:
            self.begin("Checking the images…")
            self._checking.submit(partial(survey, self.source, **self.options), partial(setattr, self, "survey"))

    def _on_written(self, conversion: Conversion, records: Records) -> None:
        self.records = records
        if self.source is conversion.source:
            self._ran = conversion
            if records.skipped:
                self.options["skip_bad"] = True


def _opened_if_possible(source: Any, options: dict[str, Any], progress: Watcher) -> Dataset | None:
    """Open a source in the order of its file names, so that the previews of all choices show the same images."""
    try:
        return open_dataset(source, progress=progress, **options).sorted_by("filename")
    except WorkbenchError:  # these options lead to another question
        return None


def _carried_over(decisions: Sequence[Decision], source: Dataset) -> tuple[list[Decision], int]:
    """Tie decisions to a source's examples, by their content or else their file names. Also count those left over."""
    if not decisions:
        return [], 0
    catalog = source._catalog
    by_content = located(decisions, catalog, {})
    name_counts = Counter(catalog.filenames)
    by_name = {name: index for index, name in enumerate(catalog.filenames) if name and name_counts[name] == 1}
    carried = {}
    lost_count = 0
    for decision in decisions:
        index = by_content.get(decision, by_name.get(decision.filename or ""))
        if index is None:
            lost_count += 1
            continue
        with suppress(CorruptImage):
            carried[index] = Decision(index, catalog.digest(index), catalog.filenames[index], decision.class_name)
    return list(carried.values()), lost_count


def _classes_in_turn(data: Dataset) -> Dataset:
    """Put the first image of every class first, then the second of each, and so on."""
    classes = data._class_indices
    by_class = np.argsort(classes, kind="stable")
    turns = np.arange(len(data)) - np.searchsorted(classes[by_class], classes[by_class])
    return data.select(by_class[np.argsort(turns, kind="stable")])
