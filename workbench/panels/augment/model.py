"""AugmentModel: a recipe that is being edited, its preview, and what lint says of it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple

from workbench._util.options import MAX_SEED, check_settings, setting
from workbench._util.progress import Watcher
from workbench.augment import lint
from workbench.augment.annotations import BOX_METHODS
from workbench.augment.preview import Preview, Previewer, Style
from workbench.augment.recipe import PRESETS, Recipe
from workbench.augment.steps.step import Step
from workbench.data.dataset import Dataset
from workbench.data.subsets import training_part
from workbench.errors import WorkbenchError
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.panels.augment import editing
from workbench.panels.augment.editing import Address
from workbench.panels.augment.fixes import find_fix
from workbench.panels.base.model import Fix, Model, Notice
from workbench.panels.base.session import Session
from workbench.panels.base.settings import Setting, call, changed_from
from workbench.viz.findings import Finding

_CACHE_BYTES = 512 << 20
_CHECK_DELAY = 0.3  # seconds that the sliders must rest before the slower checks start


@dataclass(frozen=True)
class PreviewOptions:
    """The options of `preview` that the panel has controls for."""

    view: str = "batch"
    seed: int = setting(0, 0, MAX_SEED)
    epoch: int = setting(0, 0, 2**31, label="Epochs before this one")
    position: int = setting(0, 0, label="Images to skip")
    mark_range: bool = setting(False, label="Mark values outside 0 to 1")
    draw_boxes: bool = setting(True, label="Boxes")
    draw_masks: bool = setting(True, label="Masks")
    box_method: str = setting(BOX_METHODS[0], choices=BOX_METHODS, label="A rotated box follows its")

    def __post_init__(self) -> None:
        check_settings(self)

    @property
    def style(self) -> Style:
        return Style(*(getattr(self, name) for name in Style._fields))


SETTINGS = [Setting.of(option) for option in fields(PreviewOptions) if option.name != "view"]


class Drawing(NamedTuple):
    """All that decides a preview, so that one which was released can be made again."""

    data: Dataset
    recipe: Recipe
    held: Recipe | None  # that is shown beside it
    options: PreviewOptions


class AugmentModel(Model):
    def __init__(self, custom: Iterable[Any] = (), session: Session | None = None) -> None:
        super().__init__(session)
        self.custom = list(custom)
        self.menu = editing.step_menu(self.custom)
        self.options = PreviewOptions()
        self.labels |= {setting.name: setting.label for setting in SETTINGS}
        self.held: Recipe | None = None
        self.chosen: Address = (0,)
        self.load_count = 0  # goes up when the recipe is replaced, and not when it is edited
        self._edited: Recipe | None = None
        self.earlier: list[Recipe] = []  # for Undo
        self._changing: tuple[Address, str] | None = None  # the setting whose moves count as one edit
        self.recipe_path = "recipe.json"
        self.grid_path = "grid.png"
        self.drawn: Drawing | None = None
        self.tile_count = 0
        self.checked: Recipe | None = None  # the attributes below are of this recipe
        self.findings: list[Finding] = []
        self.costs: list[float | None] = []  # milliseconds for each step
        self._fixes: dict[int, Fix] = {}  # by the finding's position
        self._notes: list[str] = []
        self.drawing = self.runner()
        self.checking = self.runner()
        self._previewers: dict[Dataset, Previewer] = {}
        self._previews: list[tuple[Drawing, Preview]] = []
        self.on_release.append(self._release)

    @property
    def recipe(self) -> Recipe:
        return self.session.recipe or Recipe()

    @property
    def chosen_step(self) -> Step | None:
        return dict(editing.addressed(self.recipe.steps)).get(self.chosen)

    def use(self, records: DatasetLike, recipe: Recipe | None) -> None:
        self.session.recipe = recipe
        data = open_dataset(records)
        if recipe is None:
            self.session.recipe = Recipe.light(min(224, training_part(data)[0]._typical_side()))
        self.session.share("data", data)

    def on_session_change(self, name: str) -> None:
        if name == "data":
            self.error = None
            self.options = replace(self.options, position=0)
        if name == "recipe" and self.recipe is not self._edited:
            self.load_count += 1
        if name in ("data", "recipe"):
            self._draw()

    # Editing

    def load(self, recipe: Recipe, changing: tuple[Address, str] | None = None) -> None:
        if self.session.recipe is not None and (changing is None or changing != self._changing):
            self.earlier.append(self.recipe)
        self._changing = changing
        self.session.share("recipe", recipe)

    def undo(self) -> None:
        self._changing = None
        self.session.share("recipe", self.earlier.pop())

    def load_preset(self, name: str) -> None:
        self.load(PRESETS[name](editing.final_side(self.recipe.steps)))

    def choose(self, address: Address) -> None:
        self.chosen = () if address == self.chosen else address

    def add(self, outer: Address, title: str) -> None:
        """Add a step from the menu to the recipe, or to the OneOf at an address."""
        step = editing.new_step(self.menu[title], editing.final_side(self.recipe.steps))

        def insert(steps: list[Step]) -> None:
            self.chosen = (*outer, editing.usual_position(steps, step))
            steps.insert(self.chosen[-1], step)

        self._edit(outer, insert)

    def remove(self, address: Address) -> None:
        self._edit(address[:-1], lambda steps: steps.pop(address[-1]))
        self.chosen = ()

    def move(self, address: Address, offset: int) -> None:
        def shift(steps: list[Step]) -> None:
            step = steps.pop(address[-1])
            self.chosen = (*address[:-1], min(max(0, address[-1] + offset), len(steps)))
            steps.insert(self.chosen[-1], step)

        self._edit(address[:-1], shift)

    def change(self, address: Address, name: str, value: Any) -> None:
        def set_value(steps: list[Step]) -> None:
            steps[address[-1]] = editing.with_setting(steps[address[-1]], name, value)

        self._edit(address[:-1], set_value, (address, name))

    # Looking

    def set_option(self, name: str, value: Any) -> None:
        self.options = replace(self.options, **{name: getattr(PreviewOptions, name) if value is None else value})
        self._draw()

    def reroll(self) -> None:
        self.set_option("seed", (self.options.seed + 1) % 2**32)

    def hold(self, is_held: bool) -> None:
        """Keep the recipe as it is now beside its edits, or stop doing so."""
        self.held = self.recipe if is_held else None
        self._draw()

    def previewer(self, data: Dataset) -> Previewer:
        previewers = self._previewers
        if data not in previewers:
            previewers = self._previewers = {data: Previewer(data, cache_bytes=_CACHE_BYTES)}
        return previewers[data]

    def preview(self, drawing: Drawing) -> Preview:
        for earlier, preview in self._previews:
            if earlier is drawing:
                return preview
        data, recipe, held, options = drawing
        recipes: Recipe | Mapping[str, Recipe] = recipe if held is None else {"held": held, "new": recipe}
        arguments = {name: value for name, value in vars(options).items() if name not in Style._fields}
        preview = self.previewer(data).show(recipes, options.style, **arguments)
        self._previews = [(drawing, preview), *self._previews[:1]]  # the one before may still be on its way to the page
        return preview

    def problems(self) -> list[Notice]:
        if self.drawn is None:
            return []
        warnings = []
        for position, finding in enumerate(self.findings):
            fixes = [self._fixes[position]] if position in self._fixes and self.checked is self.recipe else []
            if finding.kind == "out-of-range" and not self.options.mark_range:
                fixes.insert(0, Fix("Show where", self._mark_range))
            warnings.append(Notice(finding.message, "warn", fixes))
        return warnings + [Notice(note, "info") for note in self._notes]

    # Files

    def save_recipe(self) -> None:
        self.save("the recipe", self.recipe_path, self.recipe.save)

    def load_recipe(self) -> None:
        self.load(Recipe.load(self.recipe_path, custom=[self.custom, self.recipe]))
        self.say(f"Loaded {self.recipe_path}.", "success")

    def save_grid(self) -> None:
        if self.drawn is None:
            raise WorkbenchError("There is no grid yet. Wait for the images, then save again.")
        self.save("the grid", self.grid_path, self.preview(self.drawn).save)

    def lines(self) -> list[str]:
        if self.session.data is None:
            return ["# Choose a dataset first."]
        lines = [f"records = {self.session.data._origin!r}", f"recipe = {self.recipe!r}"]
        recipes = "recipe"
        if self.held is not None:
            lines.append(f"held = {self.held!r}")
            recipes = '{"held": held, "new": recipe}'
        options = changed_from(PreviewOptions, vars(self.options))
        return [*lines, "shown = " + call("wb.preview", "records", recipes, **options)]

    def _release(self) -> None:
        self._previewers = {}
        self._previews = []

    def _mark_range(self) -> None:
        self.set_option("mark_range", True)
        self.say("Magenta marks values above 1, and cyan those below 0.", "info")

    def _edit(
        self, outer: Address, change: Callable[[list[Step]], object], changing: tuple[Address, str] | None = None
    ) -> None:
        self._edited = editing.with_steps(self.recipe, editing.with_list(self.recipe.steps, outer, change))
        self.load(self._edited, changing)

    def _draw(self) -> None:
        if self.session.data is None or self.session.recipe is None:
            return
        drawing = Drawing(self.session.data, self.recipe, self.held, self.options)

        def show(preview: Preview) -> None:
            is_checked = self.checked is drawing.recipe and self.drawn and self.drawn.data is drawing.data
            self.drawn = drawing
            self.tile_count = len(preview.images)
            self._notes = preview.notes
            if not is_checked:
                self.checking.cancel()
                self.checking.submit(
                    partial(self._check, drawing), partial(self._on_checked, drawing), delay=_CHECK_DELAY
                )

        if self.checked is not self.recipe:
            self.checking.cancel()
        self.drawing.submit(
            lambda progress: self.preview(drawing), show, on_failure=lambda _: setattr(self, "drawn", None)
        )

    def _lint(self, data: Dataset, recipe: Recipe, progress: Watcher) -> list[Finding]:
        previewer = self.previewer(data)
        return list(lint.findings(previewer.data, previewer.loader, recipe, progress=progress))

    def _check(self, drawing: Drawing, progress: Watcher) -> tuple[list[Finding], list[float | None]]:
        """Lint the recipe and time its steps. A newer edit interrupts this through `progress`."""
        previewer = self.previewer(drawing.data)
        findings = self._lint(drawing.data, drawing.recipe, progress)
        return findings, previewer.costs(drawing.recipe, progress)

    def _on_checked(self, drawing: Drawing, result: tuple[list[Finding], list[float | None]]) -> None:
        findings, self.costs = result
        self.findings = findings
        self.checked = drawing.recipe
        self._fixes = {}

        def find_fixes(progress: Watcher) -> dict[int, Fix]:
            check = partial(self._lint, drawing.data, progress=progress)
            edits = {
                position: find_fix(drawing.recipe, finding, check, findings)
                for position, finding in enumerate(findings)
            }
            return {position: Fix(edit[0], partial(self.load, edit[1])) for position, edit in edits.items() if edit}

        if findings and drawing.recipe is self.recipe:
            self.checking.submit(find_fixes, partial(setattr, self, "_fixes"))
