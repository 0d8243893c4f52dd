"""ConverterPanel: choose a source, see what is in it, and convert it."""

from functools import partial

import ipywidgets as w

from workbench._util import files
from workbench.conversion.survey import Survey, problems_html, read_as
from workbench.data.dataset import Dataset
from workbench.errors import Choice, counted
from workbench.formats.detect import DatasetLike
from workbench.panels.base.components import ListRow, RowList, folder_list, path_box
from workbench.panels.base.grid import TileGrid, dataset_content, example_tile
from workbench.panels.base.links import Links, group, span, styled
from workbench.panels.base.panel import Panel
from workbench.panels.convert.model import SETTINGS, ConvertModel, Question
from workbench.tfrecord.records import Records
from workbench.viz import markup
from workbench.viz.grid import class_color

_PROMPT = "Choose a folder of images, an archive, a table of labels, arrays, .bin files or TFRecords."


class ConverterPanel(Panel[ConvertModel]):
    """Convert images to TFRecords with a form, in place of calling `wb.convert`.

    The panel shows the images of each class, the class counts and any problems before it writes anything. The result
    is `.records`, and `.code` is the same conversion as Python.

    Args:
        source: Whatever `wb.open_dataset` opens, such as a folder of class folders. By default, choose it in the panel.
        out: The folder to write. By default "records", or "records-2" and so on if that exists.

    Example:
        >>> panel = wb.ConverterPanel("photos", "my_records")
        >>> panel.start()
        >>> panel.wait()
        >>> len(panel.records.splits["train"])
        50
    """

    def __init__(self, source: DatasetLike | None = None, out: files.PathLike | None = None) -> None:
        super().__init__(ConvertModel(out))
        self._model.act(self._model.use, source)

    @property
    def records(self) -> Records | None:
        """The dataset that the panel wrote last, or None before its first conversion.

        Example:
            >>> wb.ConverterPanel().records is None
            True
        """
        return self._model.records

    def start(self) -> None:
        """Convert in the background, as the Convert button does. `wait()` blocks until it is done.

        Example:
            >>> panel = wb.ConverterPanel("photos", "my_records")
            >>> panel.start()
            >>> panel.wait()
            >>> len(panel.records)
            60
        """
        self._model.opening.wait()
        if self._model.source is not None or self.error is None:  # otherwise keep the error about the source
            self._model.act(self._model.convert)

    def stop(self) -> None:
        """Cancel the conversion, as the Cancel button does. No part of a dataset is left behind.

        Example:
            >>> panel = wb.ConverterPanel("photos", "my_records")
            >>> panel.start()
            >>> panel.stop()
            >>> panel.wait()
        """
        self._model.writing.cancel()

    def _build(self) -> list[w.Widget]:
        model = self._model
        links = self._links

        def can_convert() -> bool:
            return model.source is not None and not model.writing.is_busy

        toolbar = [
            path_box(links, "From", "a folder or a file"),
            self._menu("Browse…", "wb-top wb-left", folder_list(links, "Browse…"), css=""),
            links.name_box("To", "out"),
            links.button("Convert", model.convert, button_style="primary", enabled=can_convert),
        ]
        self._grid = TileGrid(links, "Images of each class")
        links.follow(lambda: model.shown, lambda data: self._grid.show(dataset_content(data)))
        images = group("wb-fill", group("wb-sidebar", RowList(links, "Classes", self._class_rows)), self._grid)
        body = [
            links.shown_if(lambda: model.source is not None, images),
            links.shown_if(lambda: model.question, links.box(lambda: model.question, self._question, "wb-question")),
            links.text(lambda: "" if model.argument is not None else _PROMPT, "wb-prompt"),
        ]
        reading = links.form(lambda: model.read_settings, lambda: model.reading, model.set_reading)
        writing = links.form(lambda: SETTINGS, lambda: model.options, model.set_option)
        details = links.slow_html(lambda: model.survey if model.open_menu == "Details" else None, self._details)
        return self._frame(
            toolbar,
            body,
            [links.text(model.forecast, "wb-muted wb-grow")],
            links.shown_if(lambda: model.survey, self._menu("Details", "wb-wide", details)),
            self._menu("Settings", "", group("wb-forms", writing, reading)),
            self._code_menu(),
        )

    def _class_rows(self) -> list[ListRow]:
        model = self._model
        if model.images is None:
            return []
        names = list(model.class_counts)
        rows = [
            ListRow(counted(len(names), "class")),
            ListRow("All", partial(model.show_class, None), f"{len(model.images):,}", model.class_name is None),
        ]
        for name, count in model.class_counts.items():
            action = partial(model.show_class, name)
            rows.append(ListRow(name, action, f"{count:,}", name == model.class_name, class_color(name, names)))
        return rows

    def _question(self, links: Links, question: Question | None) -> list[w.Widget]:
        def card(choice: Choice) -> w.Box:
            preview = links.slow_html(lambda: self._model.previews.get(choice.label), _preview_html)
            answer = links.button(choice.label, partial(self._model.answer, choice.options), tooltip=choice.label)
            return group("wb-column wb-card", answer, preview)

        if question is None:
            return []
        title = span("How should this be read?", "wb-heading") + span(question.text, "wb-muted")
        return [styled(w.HTML(title), "wb-title"), *map(card, question.choices)]

    def _details(self, survey: Survey) -> str:
        notes = markup.notices(map(self._model.without_python, survey.notes), "info")
        return markup.paragraph(read_as(survey.layout, survey.class_names), bold=True) + notes + problems_html(survey)


def _preview_html(data: Dataset) -> str:
    """Show the classes that a choice gives, and some images with their labels."""
    counts = ", ".join(f"{name} ({count:,})" for name, count in list(data.class_counts.items())[:8])
    tiles = [example_tile(data, index, 128) for index in data._spread(12)]
    images = markup.tiles([(tile.pixels, tile.title) for tile in tiles if tile.pixels is not None], 84)
    return span(f"{counted(len(data.class_names), 'class')}: {counts}".removesuffix(": "), "wb-muted") + images
