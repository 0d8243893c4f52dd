"""ConvertModel: a source, what a conversion would make of it, and the conversion."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.conversion.convert import convert
from workbench.conversion.options import ConvertOptions
from workbench.conversion.plan import open_sources, plan_task
from workbench.conversion.survey import Survey, survey
from workbench.data.dataset import Dataset
from workbench.data.decisions import Decision, Decisions, located
from workbench.errors import Choice, CorruptImage, WorkbenchError, counted
from workbench.formats.detect import open_dataset
from workbench.panels.base.model import Fix, Notice
from workbench.panels.base.session import Session
from workbench.panels.base.settings import call, changed_from, free_name, not_yet_run, settings_of
from workbench.panels.base.source import SourceModel
from workbench.tfrecord.records import Records

SETTINGS = settings_of(
    ConvertOptions,
    *("train_size", "test_size", "seed", "size", "fit", "encoding", "layout", "shards", "value_range", "skip_bad"),
)
_MOST_PREVIEWS = 6  # of a question's choices, since each opens the source once more


class Conversion(NamedTuple):
    """The arguments of a call of `convert`."""

    source: Dataset
    out: str
    options: dict[str, Any]
    decisions: Sequence[Decision] = ()

    def perform(self, progress: Watcher) -> Records:
        decisions = Decisions.of(self.decisions) if self.decisions else None
        return convert(self.source, self.out, decisions=decisions, progress=progress, **self.options)

    def lines(self, source_name: str, **more_options: object) -> list[str]:
        arguments = [source_name, repr(self.out)]
        lines = []
        if self.decisions:
            arguments.append("decisions=decisions")
            lines.append(f"decisions = wb.{Decisions.of(self.decisions)!r}")
        return [*lines, "records = " + call("wb.convert", *arguments, **self.options | more_options)]


class Question(NamedTuple):
    text: str
    choices: list[Choice]


class ConvertModel(SourceModel):
    def __init__(self, out: files.PathLike | None = None, session: Session | None = None) -> None:
        super().__init__(session)
        self.out = str(out or free_name("records"))
        self.options: dict[str, Any] = {}
        self.records: Records | None = None
        self.labels |= {setting.name: setting.label for setting in SETTINGS}
        self.converting = self.runner(is_long=True)
        self._checking = self.runner(is_long=True)
        self._previewing = self.runner()
        self.forget()

    def forget(self) -> None:
        self._checking.cancel()
        self._previewing.cancel()
        self.images: Dataset | None = None  # all that would be written, with the classes taking turns
        self.shown: Dataset | None = None
        self.class_counts: dict[str, int] = {}
        self.class_name: str | None = None  # that is shown alone
        self.survey: Survey | None = None
        self.question: Question | None = None
        self.previews: dict[str, Dataset] = {}  # what each of the question's choices would give, by its label
        self._ran: Conversion | None = None
        self._applies_decisions = True

    def inspect(self, data: Dataset, progress: Watcher) -> Dataset:
        return _classes_in_turn(Dataset(plan_task(open_sources(data, progress), ConvertOptions()).catalog))

    def on_opened(self, data: Dataset, inspection: Dataset) -> None:
        self.images = self.shown = inspection
        self.class_counts = inspection.class_counts
        self._check()

    def on_question(self, error: Exception) -> None:
        super().on_question(error)
        if isinstance(error, WorkbenchError) and error.choices:
            text = self.without_python(Exception.__str__(error))
            if any(choice.options.get("format") == "unlabelled" for choice in error.choices):
                text += " To label the images yourself, open their folder in the browser."
            self.question = Question(text, error.choices)
            self._preview(error.choices[:_MOST_PREVIEWS])

    def show_class(self, name: str | None) -> None:
        assert self.images is not None
        self.class_name = name
        self.shown = self.images.filter(name)

    def set_option(self, name: str, value: Any) -> None:
        self.options = changed_from(ConvertOptions, self.options | {name: value})
        if (name, value) == ("encoding", "raw"):  # only the simple layout holds raw pixels
            self.options["layout"] = "simple"
        if name != "skip_bad":
            self._check()

    def convert(self, **remedies: Any) -> None:
        if self.source is None:
            raise WorkbenchError("There is no source to convert. Choose one first.")
        if not self.out:
            raise WorkbenchError("Type a name for the new dataset beside “To”.")
        decisions, lost_count = _carried_over(self._decisions(self.source), self.source)
        conversion = Conversion(self.source, self.out, self.options | remedies, decisions)
        if lost_count:
            self.fixes = [Fix("Convert without those", partial(self._start, conversion, remedies))]
            raise WorkbenchError(
                f"This source has no match for {counted(lost_count, 'decision')} from the Browse tab. To keep all "
                "decisions, apply them there, and then choose the new dataset under “From”."
            )
        self._start(conversion, remedies)

    def banners(self) -> list[Notice]:
        return [] if self.question else super().banners()  # a question fills the body instead

    def problems(self) -> list[Notice]:
        if self.source is None or self.images is None or self.error:
            return []
        problems = self._decision_notices(self.source)
        if self._ran:
            return problems
        problems += [Notice(note, "info") for note in self.images._catalog.notes_of("doubt", "guess", "groups")]
        if self.survey and self.survey.bad and not self.options.get("skip_bad"):
            name, reason = self.survey.bad[0]
            text = f"{counted(len(self.survey.bad), 'file')} cannot be read, such as {name}: {reason}."
            problems.insert(0, Notice(text, "warn", [Fix("Skip them", self._skip_bad), Fix("Look again", self.reopen)]))
        return problems

    def forecast(self) -> str:
        """Say what the conversion would write."""
        if self.survey is None:
            return ""
        splits = [f"{count:,} {split}" for split, count in self.survey._split_counts.items()]
        sizes = list(self.survey.sizes)
        is_one_size = len(sizes) == 1 and all(sizes[0])  # records that are copied whole are not measured
        images = "all {} × {}".format(*sizes[0]) if is_one_size else "images keep their sizes"
        before = " before the decisions" if self.source is not None and self._decisions(self.source) else ""
        return " · ".join([", ".join(splits) + before, files.byte_size(self.survey.expected_bytes), images])

    def lines(self) -> list[str]:
        if self.source is None:
            return ["# Choose a source first."]
        decisions, _ = _carried_over(self._decisions(self.source), self.source)
        planned = Conversion(self.source, self.out, self.options, decisions)
        shown = self._ran or planned
        lines = [f"source = {shown.source._origin!r}", *shown.lines("source")]
        if planned.lines("", overwrite=True) != shown.lines("", overwrite=True):
            lines += not_yet_run(*planned.lines("source"))
        return lines

    def _start(self, conversion: Conversion, remedies: dict[str, Any]) -> None:
        if not self.converting.is_busy:
            self._checking.cancel()
            self.begin("Converting…")
            on_failure = partial(self.offer_remedies, partial(self.convert, **remedies))
            on_done = partial(self._on_converted, conversion)
            self.converting.submit(conversion.perform, on_done, on_failure=on_failure, writes=True)

    def _decisions(self, source: Dataset) -> list[Decision]:
        return self.session.decisions_on(source) if self._applies_decisions else []

    def _decision_notices(self, source: Dataset) -> list[Notice]:
        count = len(self._decisions(source))
        if not count:
            return []
        fix = Fix("Do not apply them", partial(setattr, self, "_applies_decisions", False))
        return [Notice(f"Convert also applies {counted(count, 'decision')} from the Browse tab.", "info", [fix])]

    def _skip_bad(self) -> None:
        self.set_option("skip_bad", True)

    def _check(self) -> None:
        """Decode every image and plan the splits, so that the forecast is exact."""
        self._checking.cancel()
        self.survey = None
        ConvertOptions(**self.options)  # refuses a wrong value at once
        if self.source is not None:
            self.begin("Checking the images…")
            self._checking.submit(partial(survey, self.source, **self.options), partial(setattr, self, "survey"))

    def _preview(self, choices: list[Choice]) -> None:
        """Open the source in the way of each choice, one after the other."""
        if not choices:
            return
        argument = self.argument
        label, options = choices[0]

        def work(progress: Watcher) -> dict[str, Dataset]:
            try:
                return {label: open_dataset(argument, progress=progress, **options)}
            except WorkbenchError:  # this choice leads to another question
                return {}

        def show(preview: dict[str, Dataset]) -> None:
            self.previews = self.previews | preview
            self._preview(choices[1:])

        self._previewing.submit(work, show)

    def _on_converted(self, conversion: Conversion, records: Records) -> None:
        self.records = records
        if self.source is conversion.source:
            self._ran = conversion
            self.options |= {"skip_bad": True} if records.skipped else {}
        self.say(written_notice(records), "success")
        self.session.share_written(conversion.source, records, conversion.lines("records", overwrite=True))


def written_notice(records: Records) -> str:
    skipped = f" It leaves out {counted(len(records.skipped), 'corrupt file')}." if records.skipped else ""
    return f"Wrote {records._summary()}.{skipped}"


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
