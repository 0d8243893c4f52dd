"""AugmentModel: a recipe that is being edited, its preview, and what lint says of it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import lru_cache, partial
from typing import Any, ClassVar, NamedTuple

from workbench._util.options import MAX_SEED, check_settings, setting
from workbench._util.progress import Watcher
from workbench.augment import lint
from workbench.augment.annotations import BOX_METHODS
from workbench.augment.preview import Preview, Previewer, Style
from workbench.augment.recipe import PRESETS, Recipe
from workbench.augment.steps.step import Step
from workbench.data.dataset import Dataset
from workbench.data.subsets import training_part
from workbench.errors import WorkbenchError, keywords
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.panels.augment import editing
from workbench.panels.augment.editing import Address
from workbench.panels.augment.fixes import find_fix
from workbench.panels.base.model import Fix, Model, Notice
from workbench.panels.base.session import Session
from workbench.panels.base.settings import Setting, changed_from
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


@dataclass(frozen=True, eq=False)
class Drawing:
    """The inputs of a preview. They are kept so that the preview can be made again after its memory is freed."""

    data: Dataset
    recipe: Recipe
    held: Recipe | None  # an earlier recipe, shown beside `recipe` for comparison
    options: PreviewOptions


class Checkup(NamedTuple):
    """What lint has found in a recipe on a dataset, and what its steps cost."""

    drawing: Drawing
    findings: list[Finding]
    costs: list[float | None]  # milliseconds for each step
    fixes: dict[int, Fix]  # by the finding's position. They are added later, since each takes another lint


class AugmentModel(Model):
    _unsaved: ClassVar[Recipe | None] = None  # the latest edit in any panel. Running a cell again would lose it

    def __init__(self, custom: Iterable[Any] = (), session: Session | None = None) -> None:
        super().__init__(session)
        self.custom = list(custom)
        self.menu = editing.step_menu(self.custom)
        self.options = PreviewOptions()
        self.labels |= {setting.name: setting.label for setting in SETTINGS}
        self.held: Recipe | None = None
        self.chosen: Address = (0,)
        self.load_count = 0  # goes up when the recipe is replaced, and not when its steps are edited
        self._edited: Recipe | None = None
        self._left_over = self._unsaved  # from an earlier panel. It is offered until the first edit here
        self.earlier: list[Recipe] = []  # for Undo
        self._changing: tuple[Address, str] | None = None  # the setting last changed: Undo takes back its moves as one
        self.recipe_path = "recipe.json"
        self.grid_path = "grid.png"
        self.drawn: Drawing | None = None
        self.tile_count = 0
        self._notes: list[str] = []
        self._checkup: Checkup | None = None  # it stays until the next one, so that warnings do not flicker
        self.drawing = self.runner()
        self._checking = self.runner()
        self.previewer = lru_cache(1)(partial(Previewer, cache_bytes=_CACHE_BYTES))
        self.preview = lru_cache(2)(self._preview)  # the one before may still be on its way to the page
        self.on_release += [self.previewer.cache_clear, self.preview.cache_clear]

    @property
    def checkup(self) -> Checkup | None:
        """The checkup of the recipe as it is now, once that is done."""
        return self._checkup if self._checkup and self._checkup.drawing.recipe is self.recipe else None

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

    def edit(self, recipe: Recipe, changing: tuple[Address, str] | None = None) -> None:
        """Load a recipe that the user has made here, so that no file and no cell has it."""
        AugmentModel._unsaved = recipe
        self._left_over = None
        self.load(recipe, changing)

    def undo(self) -> None:
        self._changing = None
        if self._unsaved is self.recipe:
            AugmentModel._unsaved = self.earlier[-1]
        self.session.share("recipe", self.earlier.pop())

    def load_preset(self, name: str) -> None:
        self.edit(PRESETS[name](editing.final_side(self.recipe.steps)))

    def choose(self, address: Address) -> None:
        self.chosen = () if address == self.chosen else address

    def add(self, outer: Address, title: str) -> None:
        """Add a step from the menu to the recipe, or to the OneOf at an address."""
        step = editing.new_step(self.menu[title], editing.final_side(self.recipe.steps))

        def insert(steps: list[Step]) -> None:
            self.chosen = (*outer, editing.usual_position(steps, step))
            steps.insert(self.chosen[-1], step)

        self._edit_steps(outer, insert)

    def remove(self, address: Address) -> None:
        self._edit_steps(address[:-1], lambda steps: steps.pop(address[-1]))
        self.chosen = ()

    def move(self, address: Address, offset: int) -> None:
        def shift(steps: list[Step]) -> None:
            step = steps.pop(address[-1])
            self.chosen = (*address[:-1], min(max(0, address[-1] + offset), len(steps)))
            steps.insert(self.chosen[-1], step)

        self._edit_steps(address[:-1], shift)

    def change(self, address: Address, name: str, value: Any) -> None:
        def set_value(steps: list[Step]) -> None:
            steps[address[-1]] = editing.with_setting(steps[address[-1]], name, value)

        self._edit_steps(address[:-1], set_value, (address, name))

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

    def problems(self) -> list[Notice]:
        if self.drawn is None:
            return []
        problems = []
        if self._left_over not in (None, self.recipe):
            restore = Fix("Restore it", partial(self.edit, self._left_over))
            problems.append(
                Notice("An earlier panel has a recipe that you edited and did not save.", "info", [restore])
            )
        edits = self.checkup.fixes if self.checkup else {}
        for position, finding in enumerate(self._checkup.findings if self._checkup else []):
            fixes = [edits[position]] if position in edits else []
            if finding.kind == "out-of-range" and not self.options.mark_range:
                fixes.insert(0, Fix("Show where", self._mark_range))
            problems.append(Notice(finding.message, "warn", fixes))
        return problems + [Notice(note, "info") for note in self._notes]

    # Files

    def save_recipe(self) -> None:
        def write(path: str) -> None:
            self.recipe.save(path)
            if self._unsaved is self.recipe:
                AugmentModel._unsaved = None

        self.save("the recipe", self.recipe_path, write)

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
        return [*lines, f"shown = wb.preview(records, {recipes}{keywords(options)})"]

    def _mark_range(self) -> None:
        self.set_option("mark_range", True)
        self.say("Magenta marks values above 1, and cyan those below 0.", "info")

    def _edit_steps(
        self, outer: Address, change: Callable[[list[Step]], object], changing: tuple[Address, str] | None = None
    ) -> None:
        self._edited = editing.with_steps(self.recipe, editing.with_list(self.recipe.steps, outer, change))
        self.edit(self._edited, changing)

    def _draw(self) -> None:
        if self.session.data is None or self.session.recipe is None:
            return
        drawing = Drawing(self.session.data, self.recipe, self.held, self.options)
        is_checked = self.checkup and self.checkup.drawing.data is drawing.data

        def show(preview: Preview) -> None:
            self.drawn = drawing
            self.tile_count = len(preview.images)
            self._notes = preview.notes
            if not is_checked:
                self._checking.cancel()
                self._checking.submit(partial(self._check, drawing), self._on_checked, delay=_CHECK_DELAY)

        def hide(_: Exception) -> None:
            self.drawn = None

        if not is_checked:
            self._checking.cancel()
        self.drawing.submit(lambda progress: self.preview(drawing), show, on_failure=hide)

    def _preview(self, drawing: Drawing) -> Preview:
        recipes = drawing.recipe if drawing.held is None else {"held": drawing.held, "new": drawing.recipe}
        arguments = {name: value for name, value in vars(drawing.options).items() if name not in Style._fields}
        return self.previewer(drawing.data).show(recipes, drawing.options.style, **arguments)

    def _lint(self, data: Dataset, recipe: Recipe, progress: Watcher) -> list[Finding]:
        previewer = self.previewer(data)
        return list(lint.findings(previewer.data, previewer.loader, recipe, progress=progress))

    def _check(self, drawing: Drawing, progress: Watcher) -> Checkup:
        """Lint the recipe and time its steps. A newer edit interrupts this through `progress`."""
        findings = self._lint(drawing.data, drawing.recipe, progress)
        return Checkup(drawing, findings, self.previewer(drawing.data).costs(drawing.recipe, progress), {})

    def _on_checked(self, checkup: Checkup) -> None:
        self._checkup = checkup
        if self.checkup and checkup.findings:
            self._checking.submit(partial(self._find_fixes, checkup), checkup.fixes.update)

    def _find_fixes(self, checkup: Checkup, progress: Watcher) -> dict[int, Fix]:
        check = partial(self._lint, checkup.drawing.data, progress=progress)
        fixes = {}
        for position, finding in enumerate(checkup.findings):
            edit = find_fix(checkup.drawing.recipe, finding, check, checkup.findings)
            if edit:
                label, recipe = edit
                fixes[position] = Fix(label, partial(self.edit, recipe))
        return fixes
