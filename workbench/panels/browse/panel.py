"""BrowserPanel: look through any dataset, find what is wrong, and decide what to do."""

from collections import Counter
from functools import partial
from typing import Any

import ipywidgets as w

from workbench._util import files
from workbench.data.dataset import Dataset
from workbench.data.decisions import Decisions
from workbench.errors import counted
from workbench.explore.embedding import Embeddings
from workbench.formats.detect import DatasetLike
from workbench.panels.base.components import ListRow, RowList, folder_list, path_box
from workbench.panels.base.grid import TILE_SIDE, Tile, TileGrid, dataset_content, example_tile
from workbench.panels.base.links import group, span, styled
from workbench.panels.base.panel import Panel
from workbench.panels.base.settings import Setting, by_label, parsed
from workbench.panels.browse.model import CLASS_KEYS, UNLABELLED, BrowseModel
from workbench.panels.browse.remedies import KINDS
from workbench.panels.browse.scatter import Scatter
from workbench.tfrecord.records import Records
from workbench.viz import markup
from workbench.viz.grid import class_color
from workbench.viz.plots import Plot

_LOOKS = [
    Setting("side", "Tile size (pixels)", TILE_SIDE, slider=(48, 320), is_whole=True),
    Setting("color_by", "Color the map by", "class", {"class": "class", "split": "split"}),
    Setting("draw_boxes", "Boxes", True),
    Setting("draw_masks", "Masks", True),
]
_KEYS = (
    "Arrows move, Shift and Ctrl select several, and Enter opens the large view. K keeps, D drops, a number relabels, "
    "R repeats the choice under “Relabel”, U clears a decision, and Ctrl+Z undoes."
)


class BrowserPanel(Panel[BrowseModel]):
    """Look through a dataset, find its problems, and keep, drop or relabel its images. It also labels loose photos.

    Decisions are saved at once. The dataset itself is never changed: Apply writes a new one.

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
        model = BrowseModel(decisions)
        model.embeddings_argument = embeddings
        model.mistakes_argument = mistakes
        super().__init__(model)
        model.act(model.use, records)

    @property
    def records(self) -> Dataset | None:
        """The whole dataset that is open, whatever the filters say. None until one has opened.

        Example:
            >>> panel = wb.BrowserPanel("photos")
            >>> panel.wait()
            >>> len(panel.records)
            60
        """
        return self._model.source

    @property
    def shown(self) -> Dataset | None:
        """The examples that pass the filters, in the grid's order. None while the filters are at work.

        Example:
            >>> panel = wb.BrowserPanel(records, mistakes=records[:3])
            >>> panel.wait()
            >>> len(panel.shown)
            3
        """
        return self._model.shown

    @property
    def decisions(self) -> Decisions | None:
        """The `wb.Decisions` that the panel saves to, which `wb.convert` takes. None until a dataset has opened.

        Example:
            >>> panel = wb.BrowserPanel(records, decisions="review.json")
            >>> panel.wait()
            >>> len(panel.decisions)
            0
        """
        return self._model.review.decisions if self._is_open() else None

    def _build(self) -> list[w.Widget]:
        model = self._model
        links = self._links
        self._looks = {setting.name: setting.default for setting in _LOOKS}
        self._grid = grid = TileGrid(links, "Examples", on_select=model.select, on_key=model.press)
        model.on_jump = self._jump
        links.traits(grid, side=lambda: self._looks["side"], shortcuts=self._shortcuts)
        links.follow(self._grid_subject, lambda _: grid.show(dataset_content(model.shown, self._tile, grid.side)))
        scatter = Scatter(
            links, lambda index: self._tile(model.review.data, index, 160), lambda: self._looks["color_by"]
        )

        sidebar = group(
            "wb-sidebar",
            RowList(links, "Show", self._subset_and_class_rows, "New class", lambda name: model.review.add_class(name)),
            RowList(links, "Splits", self._split_rows),
        )
        images = group("wb-fill", sidebar, links.shown_if(lambda: model.is_map, styled(scatter, "wb-map-area")), grid)
        prompt = "Press Open to choose TFRecords, a folder of images or a table of labels."
        body = [
            links.shown_if(self._is_open, images),
            links.text(lambda: "" if model.argument is not None else prompt, "wb-prompt"),
        ]
        return self._frame(self._toolbar(), body, self._selection_bar(), *self._decision_bar(), self._code_menu())

    def _toolbar(self) -> list[w.Widget]:
        model = self._model
        links = self._links

        def sort_orders() -> dict[str, Any]:
            orders: dict[str, Any] = {"Sort": (None, False)}
            for name in model.column_names:
                title = "class" if name == "class_name" else name
                orders |= {f"{title} ↑": (name, False), f"{title} ↓": (name, True)}
            return orders

        opener = self._menu(
            "Open",
            "wb-top wb-left",
            path_box(links, "Path", "TFRecords, a folder of images or a table of labels"),
            folder_list(links, "Open"),
        )
        search = "Search file names"
        tools = [
            links.text_box(
                search,
                lambda: model.filters.filename,
                lambda text: model.filter(filename=text),
                "wb-unlabelled",
                search,
            ),
            links.dropdown(
                "Sort",
                sort_orders,
                lambda: (model.filters.sort_by, model.filters.descending),
                lambda order: model.filter(sort_by=order[0], descending=order[1]),
                "wb-narrow",
            ),
            links.toggles({"Grid": False, "Map": True}, lambda: model.is_map, model.show_map),
        ]
        find = links.button(
            "Find problems",
            model.find_problems,
            button_style="primary",
            enabled=lambda: self._is_open() and not model.is_busy,
        )
        title = links.html(self._title, "wb-grow")
        return [title, opener, links.shown_if(self._is_open, group("wb-row", *tools)), self._more_menu(), find]

    def _more_menu(self) -> w.Widget:
        model = self._model
        links = self._links

        def notes() -> str:
            texts = [] if model.source is None or model.open_menu != "More" else model.source.notes
            return markup.notices(map(model.without_python, texts), "info")

        verify = links.button("Verify the checksums", model.verify)
        jump = links.text_box("Go to record", lambda: "", lambda typed: model.go_to(parsed(typed)))
        looks = group(
            "wb-form",
            *(links.setting(setting, lambda: self._looks, self._looks.__setitem__) for setting in _LOOKS),
            jump,
            links.shown_if(lambda: isinstance(model.source, Records), verify),
        )
        reading = links.form(lambda: model.read_settings, lambda: model.reading, model.set_reading)
        forms = group("wb-forms", links.shown_if(self._is_open, looks), reading)
        return self._menu("More", "wb-top", forms, links.html(notes), links.text(lambda: _KEYS, "wb-muted wb-wraps"))

    def _selection_bar(self) -> list[w.Widget]:
        model = self._model
        links = self._links

        def classes() -> dict[str, str | None]:
            return {"as suggested": None} | by_label(model.class_names)

        buttons = group(
            "wb-row",
            links.button("Keep", partial(model.click, "k"), "wb-key-k"),
            links.button("Drop", partial(model.click, "d"), "wb-key-d"),
            links.picker("Relabel", classes, model.relabel_as, "wb-narrow"),
            links.button("Find similar", model.find_similar, enabled=lambda: len(model.selected) == 1),
        )
        return [links.html(self._count), links.shown_if(lambda: model.selected, buttons)]

    def _decision_bar(self) -> list[w.Widget]:
        model = self._model
        links = self._links
        write = links.button("Write the dataset", model.apply, button_style="primary")
        summary = links.text(self._what_apply_does, "wb-wraps")
        apply = self._menu("Apply…", "wb-small", summary, links.name_box("New dataset", "out"), write, css="")

        def can_undo() -> bool:
            return self._is_open() and bool(model.review.latest_call)

        def can_apply() -> bool:
            return self._is_open() and bool(model.review.changes) and not model.is_busy

        return [
            links.text(lambda: counted(len(model.review.marks), "decision") if self._is_open() else "", "wb-muted"),
            links.button("Undo", partial(model.press, "undo"), "wb-quiet", enabled=can_undo),
            links.traits(apply, disabled=lambda: not can_apply()),
        ]

    def _shows_progress(self) -> bool:
        return self._model.is_busy and not self._model.selected  # a selection's buttons need the room

    def _is_open(self) -> bool:
        return self._model.source is not None

    def _title(self) -> str:
        data = self._model.source
        if data is None:
            return span(self._model.path, "wb-strong")
        return span(data.path.name, "wb-strong") + span(counted(len(data), data._catalog.NOUN), "wb-muted")

    def _count(self) -> str:
        model = self._model
        if model.shown is None:
            return ""
        unlabelled = model.subsets.get(UNLABELLED)
        left = span(f"{len(unlabelled.data):,} left to label", "wb-muted") if unlabelled else ""
        if model.selected:
            return span(f"{len(model.selected):,} selected", "wb-strong") + left
        return span(f"{len(model.shown):,} shown", "wb-muted") + left

    def _what_apply_does(self) -> str:
        if not self._is_open() or self._model.open_menu != "Apply…":
            return ""
        review = self._model.review
        counts = Counter(words.partition(" ")[0] for words in review.marks.values())
        text = f"{counts['dropped']:,} dropped and {counts['relabelled']:,} relabelled."
        left_out = len(review.data._catalog) - len(self._model.to_write())
        if left_out:
            text += f" The new dataset leaves out {counted(left_out, 'image')} with no label yet."
        if self._model.convert_options():
            text += " The settings of the Convert tab apply."
        if review.elsewhere_count:
            text += (
                f" It ignores {counted(review.elsewhere_count, 'decision')} on examples that are not in this dataset."
            )
        return f"{text} The original stays as it is. The decisions are saved in {review.decisions.path}."

    def _subset_and_class_rows(self) -> list[ListRow]:
        model = self._model
        if not self._is_open():
            return []
        rows = [ListRow("Show")]
        for name, (data, _) in model.subsets.items():
            title = KINDS[name].title if name in KINDS else name
            if len(data) or name != "Decided":
                rows.append(
                    ListRow(title, partial(model.show_only, name), f"{len(data):,}", name == model.filters.subset)
                )
        rows.append(ListRow("Class"))
        names = model.class_names
        for number, name in enumerate(names):
            row = self._filter_row("class_name", name, model.review.class_counts[name])
            buttons = {"Remove": partial(model.remove_class, name)} if model.review.is_removable(name) else {}
            key = CLASS_KEYS[number : number + 1]
            rows.append(row._replace(color=class_color(name, names), key=key, buttons=buttons))
        return rows

    def _split_rows(self) -> list[ListRow]:
        rows = [self._filter_row("split", name, count) for name, count in self._model.split_counts.items()]
        return [ListRow("Split"), *rows] if rows else []

    def _filter_row(self, field: str, name: str, count: int) -> ListRow:
        """Make a row that sets a filter, or clears it if it is set."""
        is_chosen = getattr(self._model.filters, field) == name
        return ListRow(
            name, partial(self._model.filter, **{field: None if is_chosen else name}), f"{count:,}", is_chosen
        )

    def _shortcuts(self) -> list[str]:
        return [*"kdru", "undo", *CLASS_KEYS[: len(self._model.class_names)]]

    def _grid_subject(self) -> object:
        """Return all that the tiles depend on. A new subset may bring remarks for them."""
        model = self._model
        if model.shown is None:
            return None
        return model.shown, model.review.marks, model.review.class_names, dict(self._looks), len(model.subsets)

    def _tile(self, data: Dataset, index: int, side: int) -> Tile:
        """Make an example's tile, with what has been decided or else remarked on it."""
        review = self._model.review
        tile = example_tile(
            data, index, side, draw_boxes=self._looks["draw_boxes"], draw_masks=self._looks["draw_masks"]
        )
        mark = review.marks.get(index)
        remark = self._model.remark_on(index)
        note = mark or (remark.words if remark else "")
        tile = tile._replace(note=note, tip=f"{tile.tip}\n{note}".strip(), is_faded=mark == "dropped")
        new_class = review.class_of(index) if index in review.changes else None
        if new_class is None:
            return tile
        was = f"was {tile.title}" if tile.color else ""
        return tile._replace(title=new_class, note=was, color=class_color(new_class, review.class_names))

    def _jump(self, position: int) -> None:
        self._links.update()  # the grid must have the new list first
        self._grid.go_to(position)

    def _still_subject(self) -> object:
        return self._model.map if self._model.is_map else self._model.shown

    def _draw_still(self) -> Plot | None:
        return self._model.map.plot() if self._model.is_map and self._model.map else self._grid.still()
