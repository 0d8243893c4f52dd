"""BrowseModel: a dataset, the part of it that is shown, and the user's actions on it."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.conversion.options import ConvertOptions
from workbench.data import tabular
from workbench.data.dataset import Dataset
from workbench.data.decisions import Decision, Decisions
from workbench.data.example import Remark
from workbench.errors import WorkbenchError, brief, counted
from workbench.explore.embedding import Embeddings, Map
from workbench.formats.registry import FORMATS
from workbench.panels.base.jobs import Action, Cancelled, do_nothing
from workbench.panels.base.model import Fix, Notice
from workbench.panels.base.session import Session
from workbench.panels.base.settings import changed_from, free_name
from workbench.panels.base.source import Conversion, SourceModel
from workbench.panels.browse.analysis import Analysis, Subset
from workbench.panels.browse.remedies import KINDS, REWRITES, SUSPECTS, examples_to_fix, is_settled
from workbench.panels.browse.review import Review
from workbench.tfrecord.records import Records

ALL = "All"
UNLABELLED = "Unlabelled"
MISTAKES = "Mistakes"
LASSOED = "On the map"
CLASS_KEYS = "1234567890"
_HOW_TO_LABEL = "These images have no classes yet. Add some at the left, then select an image and press 1, 2, …"


class Filters(NamedTuple):
    subset: str = ALL
    class_name: str | None = None
    split: str | None = None
    filename: str = ""
    sort_by: str | None = None
    descending: bool = False


class BrowseModel(SourceModel):
    review: Review  # these two exist once a source has opened
    analysis: Analysis

    def __init__(self, decisions: Decisions | files.PathLike | None = None, session: Session | None = None) -> None:
        super().__init__(session)
        self._decisions_argument = decisions
        self.embeddings_argument: Embeddings | None = None  # these two are for the next source only
        self.mistakes_argument: Dataset | None = None
        self.is_map = False
        self.on_jump: Action = do_nothing  # gets a position that the grid is to select
        self._written: Dataset | None = None
        self._filtering = self.runner()
        self._analyzing = self.long_runner()
        self.forget()

    @property
    def subsets(self) -> dict[str, Subset]:
        """All that the list under “Show” offers, by name."""
        return {} if self.source is None else self._subsets | self.analysis.subsets

    @property
    def map(self) -> Map | None:
        return None if self.source is None else self.analysis.map

    @property
    def class_names(self) -> list[str]:
        return [] if self.source is None else self.review.class_names

    # Opening

    def forget(self) -> None:
        self._filtering.cancel()
        self._analyzing.cancel()
        self.session.unapplied = set()
        self.column_names: list[str] = []
        self.split_counts: dict[str, int] = {}
        self._subsets: dict[str, Subset] = {}
        self.filters = Filters()
        self.shown: Dataset | None = None
        self.selected: list[int] = []  # the indices of examples
        self.relabel_choice: str | None = None  # None takes the suggestions
        self._apply_lines: list[str] = []
        self._applied: set[Decision] = set()

    def inspect(self, data: Dataset, progress: Watcher) -> tuple[Review, list[str]]:
        return Review(data, self._decisions_argument), tabular.column_names(data._catalog, data._spread(16))

    def on_opened(self, data: Dataset, inspection: tuple[Review, list[str]]) -> None:
        self.review, self.column_names = inspection
        self.split_counts = {name: len(part) for name, part in data.splits.items()}
        self.out = free_name(f"{data.path.resolve().name.split('.')[0]}-clean")
        self.analysis = Analysis(data, self.embeddings_argument)
        self.review.on_change = self._list_decisions
        self._list_decisions()
        self.filter()
        for guess in data.guesses[:1]:
            self.say(guess, "info")
        schema = data._catalog.schema
        if not self.review.class_names and data._has_images and not schema.mask_key and not schema.box_keys:
            self.say(_HOW_TO_LABEL, "info")
        self.show_map(self.embeddings_argument is not None)
        self.embeddings_argument = None
        mistakes = self.mistakes_argument
        self.mistakes_argument = None
        if mistakes is not None:
            self._show_mistakes(mistakes)
        elif self.session.data is None or self.session.data._catalog is not data._catalog:
            self.session.share("data", data)

    def on_session_change(self, name: str) -> None:
        if name == "wants_applying":
            self.act(self.apply)
            return
        data = getattr(self.session, name)
        if name == "data" and data is not self.source and data is not self._written:
            self.act(self.use, data)
        elif name == "source" and self.source is not None and self.session.is_source(self.source):
            if repr(data._origin) != repr(self.source._origin):  # the Convert tab now reads it in another way
                self.act(self.use, data)
        elif name == "mistakes":
            if self.source is not None and self.source._catalog is data._catalog:
                self._show_mistakes(data)
            else:
                self.mistakes_argument = data
                self.use(data._whole())

    # Choosing what to look at

    def filter(self, on_shown: Action = do_nothing, /, **changes: Any) -> None:
        self.filters = filters = self.filters._replace(**changes)
        subset = self.subsets[filters.subset]

        def work(progress: Watcher) -> Dataset:
            data = subset.data._with()  # a new object, so that the grid starts from the top
            if filters.split:
                data = data.splits[filters.split] if filters.split in data.splits else data[:0]
            if filters.class_name:
                data = self.review.of_class(data, filters.class_name)
            data = data.filter(filename=filters.filename or None)
            return data.sorted_by(filters.sort_by, descending=filters.descending) if filters.sort_by else data

        def show(data: Dataset) -> None:
            self.shown = data
            on_shown()

        self.shown = None
        self.selected = []
        self._filtering.cancel()
        self._filtering.submit(work, show)

    def show_only(self, name: str, subset: Subset | None = None) -> None:
        if subset:
            self._subsets[name] = subset
        self.filters = Filters(name)
        self.filter()

    def select(self, positions: NDArray[np.intp]) -> None:
        self.selected = [] if self.shown is None else self.shown.indices[positions].tolist()

    def go_to(self, index: object) -> None:
        """Show all examples, and select one."""
        indices = self.review.data.indices
        if not isinstance(index, int) or index not in indices:
            raise WorkbenchError(f"There is no record {index} here. They go up to {indices.max(initial=0):,}.")
        self.open_menu = ""
        self.filters = Filters()
        self.filter(partial(self._jump_to, [index]))

    def show_lassoed(self, is_inside: NDArray[np.bool_]) -> None:
        assert self.map is not None
        if is_inside.any():
            self.show_only(LASSOED, Subset(self.review.data.select(self.map._embeddings.data.indices[is_inside])))
        elif self.filters.subset == LASSOED:
            self.show_only(ALL)

    def remark_on(self, index: int) -> Remark | None:
        """Return what a model or the embeddings said of an example. It follows the example into any list."""
        subsets = self.subsets
        for name in (self.filters.subset, MISTAKES, SUSPECTS):
            if name in subsets and index in subsets[name].data._remarks:
                return subsets[name].data._remarks[index]
        return None

    # Finding problems

    def find_problems(self) -> None:
        def show(count: int) -> None:
            self.show_only(next((kind for kind in KINDS if kind in self.subsets), ALL))
            can_check = not self.analysis.has_checked_labels and self.review.data._has_images
            more = [Fix("Check the labels too", self.check_labels)] if can_check else []
            text = f"Found {counted(count, 'problem')}." if count else "Found no problems."
            self.say(text, "info" if count else "success", *more)

        self._analyze(self.analysis.audit, show)

    def show_map(self, is_map: bool) -> None:
        self.is_map = is_map
        if is_map and self.map is None:
            self._analyze(self.analysis.draw_map, lambda _: self.check_labels())  # the labels take longer

    def find_similar(self) -> None:
        self._analyze(partial(self.analysis.similar, self.selected[0]), partial(self.show_only, "Similar"))

    def check_labels(self) -> None:
        if not self.analysis.has_checked_labels:
            self._analyze(self.analysis.check_labels, do_nothing if self.is_map else partial(self.say, level="info"))

    def verify(self) -> None:
        def show(faults: list[Any]) -> None:
            self.say("\n".join(map(str, faults[:50])) or "Every checksum is right.", "error" if faults else "success")

        assert isinstance(self.source, Records)
        self._analyze(self.source.verify, show)

    def problems(self) -> list[Notice]:
        kind = self.filters.subset
        if kind not in KINDS or self.error or any(notice.level == "success" for notice in self.notices):
            return []
        findings = [finding for finding in self.analysis.findings_of(kind) if not is_settled(self.review, finding)]
        if not findings:
            return []
        text = findings[0].message
        if len(findings) > 1:
            text += f" There are {len(findings) - 1:,} more like it."
        return [Notice(text, "warn", [Fix(KINDS[kind].button, self.fix_findings)])]

    def fix_findings(self) -> None:
        """Do what the shown kind of finding asks for."""
        kind = self.filters.subset
        if kind in REWRITES:
            self.apply(**REWRITES[kind])
            return
        undecided = examples_to_fix(self.review, self.analysis.findings_of(kind))
        if not undecided:
            self.say("These images have been decided already, or they need you to choose between labels.", "info")
            return
        self.say(f"Decided on {counted(len(undecided), 'image')}. Apply writes the new dataset.", "success")
        if kind == SUSPECTS:
            self._relabel(undecided, None)
        else:
            self.review.drop(self.review.data.select(undecided))

    # Deciding. The grid is not filtered again, so that no image moves away under the next key.

    def press(self, key: str) -> None:
        # The shown examples carry their remarks, so `Decisions` can refuse to drop a model's scored mistakes.
        selection = self.review.data[:0] if self.shown is None else self.shown.select(self.selected)
        if key == "k":
            self.review.keep(selection)
        elif key == "d":
            self.review.drop(selection)
        elif key == "u":
            self.review.clear(self.selected)
        elif key == "r":
            self._relabel(self.selected, self.relabel_choice)
        elif key == "undo":
            undone = self.review.latest_indices()
            self.review.undo()
            self._jump_to(undone)  # so that the next key is for that image
        else:
            self._relabel(self.selected, self.class_names[CLASS_KEYS.index(key)])

    def click(self, key: str) -> None:
        """Do what a key does, and then select the next image, as the page does after a key."""
        self.press(key)
        self._jump_to(self.selected, offset=1)

    def relabel_as(self, name: str | None) -> None:
        self.relabel_choice = name
        self.click("r")

    def remove_class(self, name: str) -> None:
        self.review.remove_class(name)
        if self.relabel_choice == name:
            self.relabel_choice = None
        if self.filters.class_name == name:
            self.filter(class_name=None)

    def to_write(self) -> Dataset:
        """Return the examples that Apply converts. If loose images are being labelled, those with no label stay out."""
        data = self.review.data._whole()
        if data._catalog.format == FORMATS["unlabelled"].title:  # keep `convert` from asking for the labels
            data = data._with(_call=data._call._replace(options={**data._call.options, "format": "unlabelled"}))
        changes = self.review.changes
        is_labelling = not data.class_names and any(decision.class_name for decision in changes.values())
        return data.select(sorted(changes)) if is_labelling else data

    def convert_options(self) -> dict[str, Any]:
        """Return the Convert tab's settings, if they are meant for this dataset."""
        return self.session.convert_options if self.session.is_source(self.review.data) else {}

    def apply(self, **remedies: Any) -> None:
        """Write a new dataset, with the decisions applied."""
        self.review.check_current()
        data = self.to_write()
        options = self.convert_options()
        if isinstance(data, Records) and options.keys() <= {"skip_bad"}:
            options = options | {"layout": "keep"}
        changes = list(self.review.changes.values())
        conversion = Conversion(data, self.out, changed_from(ConvertOptions, options | remedies), changes)

        def on_written(clean: Records) -> None:
            self._written = clean
            if self.source is not None and self.source._catalog is data._catalog:
                self._apply_lines = conversion.lines(repr(data._origin))
                self._applied = set(changes)
                self._list_decisions()

        self.write(conversion, on_written, partial(self.apply, **remedies))

    def lines(self) -> list[str]:
        if self.source is None:
            return ["# Choose a dataset first."]
        lines = [f"records = {self.source._origin!r}", *self.analysis.lines()]
        if self.shown is not None:
            subset = self.subsets[self.filters.subset]
            start = subset if subset.python else Subset(self.source, "records")
            selections = self.shown._selections[len(start.data._selections) :]
            lines.append(f"shown = {start.python}{''.join(map(str, selections))}")
        return lines + self._apply_lines

    def _relabel(self, indices: list[int], name: str | None) -> None:
        names = {}
        for index in indices:
            remark = self.remark_on(index)
            new_class = name or (remark.suggestion if remark else None)
            if not new_class:
                raise WorkbenchError(f"No class is suggested for example {index}. Choose one under “Relabel”.")
            names[index] = new_class
        self.review.relabel(names)

    def _jump_to(self, indices: list[int], offset: int = 0) -> None:
        """If just one of these examples is shown, select it, or the one that is `offset` further on."""
        if self.shown is not None:
            positions = np.flatnonzero(np.isin(self.shown.indices, indices)).tolist()
            if len(positions) == 1:
                self.on_jump(min(positions[0] + offset, len(self.shown) - 1))

    def _list_decisions(self) -> None:
        data = self.review.data
        indices = data.indices
        is_decided = np.isin(indices, list(self.review.marks))
        lacks_label = (data._class_indices < 0) & ~np.isin(indices, list(data._catalog.multi_labels))
        masks = {"Undecided": ~is_decided, "Decided": is_decided}
        if lacks_label.any():
            masks = {UNLABELLED: lacks_label & ~np.isin(indices, list(self.review.changes)), **masks}
        self._subsets[ALL] = Subset(data)
        for name, mask in masks.items():
            self._subsets[name] = Subset(data._narrowed(indices[mask], ".select({})", indices[mask]))
        changes = list(self.review.changes.values())
        self.session.note_decisions(data, self.review.decisions.path, changes)
        self.session.share("unapplied", set(changes) - self._applied)

    def _show_mistakes(self, mistakes: Dataset) -> None:
        self.show_only(MISTAKES, Subset(_as_part_of(self.review.data, mistakes)))

    def _analyze(self, work: Action, on_done: Action) -> None:
        def on_failure(error: Exception) -> None:
            if self.map is None:
                self.is_map = False
            if isinstance(error, Cancelled) and self.source is not None:
                self.say("Cancelled.", "info")

        self.begin("Starting…")
        self._analyzing.submit(work, on_done, on_failure=on_failure, queues=True)


def _as_part_of(data: Dataset, mistakes: Dataset) -> Dataset:
    """Select a model's mistakes from `data`, after checking that they were made on it."""
    if not isinstance(mistakes, Dataset):
        raise WorkbenchError(
            f"mistakes is {brief(mistakes)}. Give a selection of the dataset, such as evaluation.worst."
        )
    ours = data._catalog
    theirs = mistakes._catalog
    if len(ours) != len(theirs) or any(ours.digest(index) != theirs.digest(index) for index in mistakes._spread(8)):
        raise WorkbenchError(f"These mistakes were made on {mistakes.path}, and not on {data.path}. Open that instead.")
    return data.select(mistakes.indices)._with(_remarks=mistakes._remarks)
