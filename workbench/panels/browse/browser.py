"""BrowserPanel: look through any dataset, find what is wrong, and decide what to do."""

import operator
from collections.abc import Callable, Mapping
from functools import partial
from os import PathLike
from typing import Any

import ipywidgets as w
import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench.conversion.convert import convert
from workbench.data.dataset import Dataset
from workbench.data.decisions import Decisions
from workbench.errors import WorkbenchError, counted
from workbench.explore.embedding import Embeddings, Map
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.panels.base.controller import Action, Cancelled, do_nothing
from workbench.panels.base.controls import (
    Meter,
    PathPicker,
    as_choices,
    checkbox,
    column,
    dropdown,
    fold,
    free_name,
    hint,
    pane,
    parse_number,
    read_options,
    row,
    set_choices,
    show_if,
    text_box,
    tile_size_slider,
)
from workbench.panels.base.grid import NOTHING, TileGrid
from workbench.panels.base.panel import Panel, Snapshot, call
from workbench.panels.browse.browser_state import (
    DECIDED,
    LASSOED,
    MISTAKES,
    OUTLIERS,
    SIMILAR,
    SUSPECTS,
    BrowserState,
    Changes,
    Shown,
    Subset,
    audit_job,
    explore_job,
    mistakes_in,
    open_job,
    verify_job,
)
from workbench.panels.browse.review import Review
from workbench.panels.browse.views import RecordOptions, Scatter, details_html, grid_content
from workbench.tfrecord.records import Records, open_records
from workbench.viz import markup

_HEIGHT = 440  # pixels, of the grid and the pane beside it
_SIMILAR_COUNT = 48  # images
_ALL = ("all", None)
_UNSORTED = ("nothing", None)
_GRID_HELP = hint(
    "Click an image to see all of it. Shift-click, Ctrl-click and Ctrl+A select several.\n\n"
    "Arrow keys move, and Enter opens the large view. K keeps, D drops, R relabels and U undecides."
)


class BrowserPanel(Panel[BrowserState]):
    """Look through a dataset, audit it, and keep, drop or relabel its images.

    Decisions are saved at once. The dataset itself is never changed: "Apply decisions" writes a new one.

    Args:
        records: Any dataset, or its path. By default, choose it in the panel.
        decisions: A `wb.Decisions`, or the path of its file. By default a file in the working folder, which the same
            dataset finds again.
        embeddings: What `wb.embed` gave for this dataset. The panel then opens on the map.
        mistakes: A selection of this dataset to open on, such as `evaluation.worst`.

    Example:
        >>> panel = wb.BrowserPanel(records)
        >>> panel.wait()
        >>> len(panel.shown)
        60
    """

    def __init__(
        self,
        records: DatasetLike | None = None,
        *,
        decisions: Decisions | files.PathLike | None = None,
        embeddings: Embeddings | None = None,
        mistakes: Dataset | None = None,
    ) -> None:
        super().__init__(BrowserState())
        ui = self._ui
        self._decisions_argument = decisions
        self._drawn_from: dict[str, tuple[object, ...]] = {}  # by part of the view
        self._picker = PathPicker("Records", "TFRecords, a folder of images or a table of labels")
        self._summary = w.HTML()
        self._meter = Meter()
        self._cancel = ui.button("Cancel", self._stop)
        self._reading = RecordOptions()
        self._label_errors(self._reading.form)
        reading_errors = ui.error_area()
        self._reading_fold = fold("How the records are read", self._reading, reading_errors)
        self._opening = ui.runner(self._meter.report)
        self._reopening = ui.runner(self._meter.report, errors=reading_errors)
        self._analyzing = ui.runner(self._meter.report)
        self._long_runners = (self._opening, self._reopening, self._analyzing)
        self._filtering = ui.runner()
        self._selecting = ui.runner()

        self._audit = ui.button("Audit", self._run_audit, button_style="primary")
        self._explore = ui.button("Explore", self._run_explore, tooltip="Draw a map, and find wrong labels")
        self._verify = ui.button("Verify", self._run_verify)
        self._count = w.HTML()
        self._tools = row(self._audit, self._explore, self._verify, self._count)
        self._review = Review(ui, self._selected, self._suggestion, self._on_decision)
        self._body = column(
            *self._make_filter_rows(),
            self._review,
            self._make_grid_and_pane(),
            *self._make_apply_rows(),
            fold("Classes and sizes", self._html("charts")),
        )
        self._arrange(
            self._picker,
            self._summary,
            row(self._tools, self._meter, self._cancel),
            self._html("verdict"),
            ui.errors,
            self._body,
            self._reading_fold,
            self._code_fold,
        )
        ui.on_change(lambda: self._open(self._picker.path.value.strip() or None), self._picker.path)
        ui.on_change(self._reopen, *self._reading.form.values(), errors=reading_errors)
        ui.act(self._open, records, embeddings, mistakes)

    @property
    def records(self) -> Dataset | None:
        """The whole dataset that is open, whatever the filters say. None until one has opened.

        Example:
            >>> panel = wb.BrowserPanel("photos")
            >>> panel.wait()
            >>> len(panel.records)
            60
        """
        return self._state.records

    @property
    def shown(self) -> Dataset | None:
        """The examples that pass the filters, in the grid's order. None while the filters are at work.

        Example:
            >>> panel = wb.BrowserPanel(records, mistakes=records[:3])
            >>> panel.wait()
            >>> len(panel.shown)
            3
        """
        return self._state.shown.data if self._state.shown else None

    @property
    def decisions(self) -> Decisions | None:
        """The `wb.Decisions` that the panel saves to, which `wb.convert` takes. None until a dataset has opened.

        Example:
            >>> panel = wb.BrowserPanel(records, decisions="review.json")
            >>> panel.wait()
            >>> len(panel.decisions)
            0
        """
        return self._review.decisions

    # Making the widgets

    def _make_filter_rows(self) -> list[w.Widget]:
        filters = self._bind(
            self._filter,
            subset=dropdown("Show", 200, _ALL),
            split=dropdown("Split", 130, _ALL),
            class_name=dropdown("Class", 160, _ALL),
            filename=text_box("File name has", 190),
        )
        order = self._bind(self._filter, sort_by=dropdown("Sort by", 170, _UNSORTED), descending=checkbox("Descending"))
        looks = self._bind(columns=tile_size_slider(), draw_boxes=checkbox("Boxes"), draw_masks=checkbox("Masks"))
        self._jump = text_box("Go to record", 150)
        self._ui.on_change(self._go_to_record, self._jump)
        return [row(*filters), row(*order, self._jump, *looks)]

    def _make_grid_and_pane(self) -> w.Widget:
        self._grid = TileGrid(
            self._ui,
            label="Examples",
            height=_HEIGHT,
            on_select=self._load_details,
            actions=self._review.actions,
            errors=self._review.errors,
            layout={"flex": "3 1 360px", "min_width": "0"},
        )
        self._review.on_click(self._grid.focus)  # or the next keys would go to JupyterLab
        self._similar = self._ui.button("Find similar", self._find_similar)
        self._details = w.HTML()
        self._scatter = Scatter(self._ui, self._show_lassoed)
        self._map_hint = w.HTML(hint("Press Explore to draw the map."))
        self._map = w.VBox([*self._bind(color=dropdown("Colour by", 220, "class")), self._scatter])
        pages = {
            "Image": [row(self._similar), self._details],
            "Map": [self._map_hint, self._map],
            "Findings": [self._html("report")],
            "Decisions": [self._review.table],
        }
        self._pane = pane(pages, _HEIGHT, flex="2 1 340px")
        return row(self._grid, self._pane, align_items="flex-start")

    def _make_apply_rows(self) -> list[w.Widget]:
        ui = self._ui
        self._apply_error = ui.error_area()
        self._apply_meter = Meter()
        self._writing = ui.runner(self._apply_meter.report, errors=self._apply_error)
        self._apply = ui.button("Apply decisions", self._apply_decisions, errors=self._apply_error)
        self._cancel_apply = ui.button("Cancel", self._writing.cancel)
        out, overwrite = self._bind(out=text_box("New dataset", 300), overwrite=checkbox("Replace an older dataset"))
        controls = row(out, self._apply, overwrite, self._apply_meter, self._cancel_apply)
        return [controls, self._apply_error, self._html("written")]

    # Opening

    def _open(
        self, records: DatasetLike | None, space: Embeddings | None = None, mistakes: Dataset | None = None
    ) -> None:
        self._forget()
        self._reading.show_options_of(None)
        if isinstance(records, Dataset | str | PathLike):
            self._picker.path.value = str(records.path if isinstance(records, Dataset) else records)
        if records is not None:
            self._opening.submit(partial(open_job, partial(open_dataset, records), space, mistakes), self._use)

    def _reopen(self) -> None:
        path = self._picker.path.value
        options: Mapping[str, Any] = {}
        if self.records is not None:
            _, path, options = self.records._origin.call
        opener = partial(open_records, path, **{**options, **read_options(self._reading.form)})
        self._forget()
        self._reopening.submit(partial(open_job, opener, None, None), self._use)

    def _forget(self) -> None:
        self._stop()
        self._filtering.cancel()
        self._selecting.cancel()
        self._state = BrowserState(columns=self._state.columns)

    def _use(self, changes: Changes) -> None:
        data = changes["records"]
        self._review.use(data, self._decisions_argument)
        self._reading.show_options_of(data if isinstance(data, Records) else None)
        self._set(**changes, out=free_name(f"{data.path.resolve().name.split('.')[0]}-clean"))
        self._turn_to("Map" if "map" in changes else "Image")
        self._on_decision()
        self._filter()
        self._on_opened(data)

    # Choosing what to look at

    def _filter(self, on_shown: Action = do_nothing) -> None:
        def show(shown: Shown) -> None:
            self._set(shown=shown)
            self._show(self._state)
            on_shown()

        self._set(shown=None)
        state = self._state
        if state.records is not None:
            self._filtering.submit(lambda _: state.filtered(), show, interrupt=True)

    def _clear_filters(self) -> None:
        self._set(subset=None, split=None, class_name=None, filename="")

    def _add_subsets(self, subsets: Mapping[str, Subset]) -> None:
        self._set(subsets={**self._state.subsets, **subsets})

    def _show_only(self, name: str, subset: Subset) -> None:
        self._clear_filters()
        self._add_subsets({name: subset})
        self._set(subset=name, sort_by=None)
        self._filter()

    def _show_mistakes(self, data: Dataset, mistakes: Dataset) -> None:
        """Show a model's mistakes. If their dataset is open already, keep what has been found in it."""
        if self.records is data:
            self._show_only(MISTAKES, mistakes_in(data, mistakes))
            self._set(color=MISTAKES)
        else:
            self._open(data, mistakes=mistakes)

    def _show_lassoed(self, indices: NDArray[np.intp]) -> None:
        assert self.records is not None
        if len(indices):
            self._show_only(LASSOED, Subset.of(self.records.select(indices)))
        elif self._state.subset == LASSOED:
            self._set(subset=None)
            self._filter()

    def _find_similar(self) -> None:
        space = self._state.space
        assert self.records is not None and space is not None and self.shown is not None
        index = int(self.shown.indices[self._grid.cursor])
        similar = self.records._remarked(space.similar(index, _SIMILAR_COUNT)._remarks)
        self._show_only(SIMILAR, Subset(similar, f"space.similar({index}, count={_SIMILAR_COUNT})"))

    def _go_to_record(self) -> None:
        index = parse_number(self._jump.value, "“Go to record”")
        if index is None or self.records is None:
            return
        if index not in self.records.indices:
            raise WorkbenchError(
                f"There is no record {index} here. They go up to {self.records.indices.max(initial=0):,}."
            )
        if self.shown is None or index not in self.shown.indices:  # the filters hide it
            self._clear_filters()
        self._jump.value = ""
        self._turn_to("Image")
        self._filter(lambda: self._grid.go_to(int(np.argmax(self.shown.indices == index))))  # type: ignore[union-attr]

    def _load_details(self) -> None:
        self._selecting.cancel()
        state = self._state
        position = self._grid.cursor
        if state.shown and position is not None:
            self._selecting.submit(lambda _: details_html(state, position), partial(setattr, self._details, "value"))

    # Auditing, exploring and verifying

    def _analyze(self, job: Callable[..., Changes], on_done: Callable[[Changes], None]) -> None:
        def stopped(error: Exception) -> None:
            if isinstance(error, Cancelled) and self.records is data:
                self._set(verdict=markup.notice("Cancelled.", "info"))

        data = self.records
        self._set(verdict="")
        self._meter.begin()
        self._analyzing.submit(partial(job, data), on_done, on_failure=stopped)

    def _stop(self) -> None:
        for runner in self._long_runners:
            runner.cancel()

    def _run_audit(self) -> None:
        old_kinds = {finding.kind for finding in self._state.findings or ()}

        def show(changes: Changes) -> None:
            kept = {name: subset for name, subset in self._state.subsets.items() if name not in old_kinds}
            self._set(subsets=kept | changes.pop("subsets"), **changes)
            if self._state.subset in old_kinds:
                if self._state.subset not in self._state.subsets:
                    self._set(subset=None)
                self._filter()
            self._turn_to("Findings")

        self._analyze(partial(audit_job, self._state.space), show)

    def _run_explore(self) -> None:
        def show(changes: Changes) -> None:
            self._add_subsets(changes.pop("subsets"))
            self._set(**changes)
            self._turn_to("Map")
            self._filter()

        self._analyze(explore_job, show)

    def _run_verify(self) -> None:
        self._analyze(verify_job, lambda changes: self._set(**changes))

    # Decisions

    def _selected(self) -> Dataset:
        assert self.shown is not None
        return self.shown.select(self.shown.indices[self._grid.selected])

    def _suggestion(self, index: int) -> str | None:
        remarks = self._state.shown.remarks if self._state.shown else {}
        return remarks[index].suggestion if index in remarks else None

    def _on_decision(self) -> None:
        """Update the subset "decided". The grid is not filtered again, so no image moves away under the next key."""
        assert self.records is not None
        self._add_subsets({DECIDED: Subset.of(self.records.select(list(self._review.marks)))})
        self._set(written="")

    def _apply_decisions(self) -> None:
        assert self.records is not None
        data = self.records._whole()
        out = self._state.out
        decisions = self._review.to_apply()
        options: dict[str, Any] = {"skip_bad": True}
        if isinstance(data, Records):
            options["layout"] = "keep"
        if self._state.overwrite:
            options["overwrite"] = True

        def lines(source: str, **more_options: bool) -> list[str]:
            converting = call("wb.convert", source, repr(out), "decisions=decisions", **options | more_options)
            return [f"decisions = wb.{decisions!r}", f"records = {converting}"]

        def show(clean: Records) -> None:
            written = markup.notice(f"Written to {out}. {clean._summary()}", "success")
            self._set(written=written, overwrite=False, applied=lines(repr(data._origin)))
            self._on_applied(data, clean, lines("records", overwrite=True))

        def stopped(error: Exception) -> None:
            if isinstance(error, Cancelled):
                self._set(written=markup.notice("Cancelled. Nothing was written.", "info"))

        self._set(written="")
        self._apply_meter.begin()
        self._writing.submit(
            lambda progress: convert(data, out, decisions=decisions, progress=progress, **options),
            show,
            on_failure=stopped,
            writes=True,
        )

    def _on_opened(self, data: Dataset) -> None:
        """Tell the Workbench that a dataset has opened."""

    def _on_applied(self, data: Dataset, clean: Dataset, lines: list[str]) -> None:
        """Tell the Workbench. `lines` make `clean` from `data`, and hold each in turn in a variable `records`."""

    # Redrawing

    def _turn_to(self, page: str) -> None:
        self._pane.selected_index = self._pane.titles.index(page)

    def _has_changed(self, part: str, *inputs: object) -> bool:
        """Tell whether a part of the view was last drawn from other objects than these."""
        earlier = self._drawn_from.get(part)
        self._drawn_from[part] = inputs
        return earlier is None or any(map(operator.is_not, earlier, inputs))

    def _show(self, state: BrowserState) -> None:
        data = state.records
        has_data = data is not None
        has_path = self._picker.path.value
        prompt = hint("Type a path and press Enter, or browse to one.")
        self._summary.value = state.summary if has_data or has_path else prompt
        self._show_choices(state)
        self._show_grid(state)
        self._scatter.state = state
        if self._has_changed("map", state.map, state.color, state.shown, state.subsets.get(state.color)):
            self._scatter.draw()
        self._review.refresh(has_selection=len(self._grid.selected) > 0)

        is_busy = any(runner.is_busy for runner in self._long_runners)
        self._audit.disabled = self._verify.disabled = is_busy
        self._explore.disabled = is_busy or state.space is not None or data is None or not data._has_images
        self._similar.disabled = self._grid.cursor is None
        self._apply.disabled = self._writing.is_busy or not self._review.changes
        show_if(has_data, self._body, self._tools)
        show_if(isinstance(data, Records), self._verify)
        show_if(isinstance(data, Records) or (has_path and not has_data), self._reading_fold)
        show_if(is_busy, self._meter, self._cancel)
        show_if(self._writing.is_busy, self._apply_meter, self._cancel_apply)
        show_if(state.space, self._similar)
        show_if(state.map, self._map)
        show_if(not state.map, self._map_hint)

    def _show_choices(self, state: BrowserState) -> None:
        data = state.records
        bound = self._bound
        subsets = [(f"{name} ({len(subset.data):,})", name) for name, subset in state.subsets.items()]
        set_choices(bound["subset"], _ALL, *subsets)
        colors = [name for name in (MISTAKES, SUSPECTS, OUTLIERS) if name in state.subsets]
        set_choices(bound["color"], "class", "split", *colors)
        if data is None or not self._has_changed("filters", data):  # with no data, the filters are hidden
            return
        for name, first, names in (
            ("split", _ALL, data.splits),
            ("class_name", _ALL, data._catalog.classes.names),
            ("sort_by", _UNSORTED, state.column_names),
        ):
            set_choices(bound[name], first, *as_choices(names))
            bound[name].disabled = not names
        schema = data._catalog.schema
        bound["filename"].disabled = schema.filename_key is None
        show_if(schema.box_keys, bound["draw_boxes"])
        show_if(schema.mask_key, bound["draw_masks"])

    def _show_grid(self, state: BrowserState) -> None:
        marks = self._review.marks
        is_new = self._has_changed("examples", state.shown)
        if self._has_changed("tiles", state.shown, state.columns, state.draw_boxes, state.draw_masks, marks):
            self._grid.columns = state.columns
            self._grid.show(grid_content(state, marks) if state.shown else NOTHING, same_examples=not is_new)
        if self._grid.cursor is None:
            self._details.value = _GRID_HELP
        if self.shown is None:
            self._count.value = hint("Filtering…")
            return
        text = counted(len(self.shown), self.shown._catalog.NOUN)
        selected_count = len(self._grid.selected)
        if selected_count:
            text += f", {selected_count:,} selected"
        self._count.value = markup.paragraph(text)

    def _snapshot(self) -> Snapshot | None:
        if self._state.map and self._pane.titles[self._pane.selected_index or 0] == "Map":
            return Snapshot(self._state.map, Map.plot)
        return self._grid.snapshot()
