"""What each command does. Its flags come from its signature. Results go to stdout, and progress to stderr."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from itertools import takewhile
from typing import Annotated

from cyclopts import App, Parameter

import workbench as wb
from workbench._util import files
from workbench.cli import lessons
from workbench.cli.flags import ConvertFlags, PredictFlags, ReadFlags, TrainFlags, Whole, Words, as_options
from workbench.errors import WorkbenchError, check_choice, counted

app = App(
    name="workbench",
    help="From labelled images to a trained classifier.",
    version=wb.__version__,
    default_parameter=Parameter(negative_bool=(), allow_repeating=True, show_default=False),
    result_action="return_value",
)
classic = app.command(App(name="classic", help="The TensorFlow 1 scripts, with their flags."))

_LAYOUT = ("image_key", "label_key", "shape", "dtype", "channels_first")
_READING = ReadFlags()
_WRITING = ConvertFlags()
_TRAINING = TrainFlags()
_PREDICTING = PredictFlags()


@app.default
def _no_command() -> None:
    raise _usage_error("Give a command. --help lists them.")


@app.command(usage="workbench lab [FOLDER] [OPTIONS] [JUPYTERLAB'S OPTIONS]")
def lab(*words: Words, copy_only: bool = False, port: Whole = None) -> int:
    """Copy the lessons to a folder, and open JupyterLab there.

    Args:
        words: The folder, by default workbench-lessons. Other flags go to JupyterLab.
        copy_only: Do not start JupyterLab.
        port: The port that JupyterLab listens on.
    """
    folder, passed_on = lessons.folder_and_options(words)
    path = files.local_path(folder or "workbench-lessons")
    print(f"Copied {counted(len(lessons.copy_lessons(path)), 'lesson')} into {path}.", flush=True)
    if port is not None:
        passed_on.append(f"--port={port}")
    return 0 if copy_only else lessons.open_lab(path, passed_on)


@app.command
def handouts(
    folder: str | None = None, /, *, lesson: Annotated[list[int] | None, Parameter(negative=())] = None
) -> None:
    """Run the lessons, and write them as web pages with their images, with and without solutions.

    Args:
        folder: Gets the pages, which replace earlier ones. If it has copies of the lessons, those are run. By default
            the copies in workbench-lessons are run, and the pages go into workbench-handouts.
        lesson: Only the lesson of this number. Give it again for each further one.
    """
    out = files.local_path(folder or "workbench-handouts")
    edited = files.local_path(folder or "workbench-lessons")
    for page, source in lessons.write_handouts(out, edited, lesson or ()):
        print(f"Wrote {page} from {source}.", flush=True)


@app.command(usage="workbench convert SOURCE... OUT [OPTIONS]")
def convert(
    *paths: Words,
    survey: bool = False,
    beam: bool = False,
    writing: ConvertFlags = _WRITING,
    reading: ReadFlags = _READING,
) -> None:
    """Make TFRecords from a folder, an archive, a table, arrays, .bin files or records.

    Args:
        paths: The sources, which are merged, and then the folder to write.
        survey: Tell what would happen, and write nothing.
        beam: Run on Apache Beam, which gets all other flags.
    """
    from workbench.conversion.survey import read_as

    names, passed_on = _paths_and_flags(paths)
    if passed_on and not beam:
        raise _usage_error(f"Unknown option: {passed_on[0]}")
    if len(names) < 2:
        raise _usage_error("Give a source and the folder to write.")
    *sources, out = names
    source = _dataset(sources, replace(reading, class_names=None))
    options = as_options(writing)
    options["class_names"] = reading.class_names
    if survey:
        result = wb.survey(source, **options)
        counts = ([name, *(split[name] for split in result.counts.values())] for name in result.class_names)
        _print(result, *result.notes, _table(["Class", *result.counts], counts), *result.findings)
        _print(*(f"Corrupt: {name}: {reason}" for name, reason in result.bad))
        return
    records = wb.convert(source, out, beam_options=passed_on if beam else None, **options)
    _print(repr(records), read_as(source._catalog.format, records.class_names))
    _print(*(note for note in records.notes if not note.startswith("Read as")))
    _print(*(f"Skipped {name}: {reason}" for name, reason in records.skipped))


@app.command
def inspect(
    path: str,
    /,
    *more: str,
    verify: bool = False,
    audit: bool = False,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    grid: str | None = None,
    reading: ReadFlags = _READING,
) -> bool:
    """Describe any program's TFRecords, or any other dataset. Exits with 1 if it is corrupt.

    Args:
        verify: Check every checksum of records.
        audit: Look for copies, leaks and poor images.
        as_json: Print JSON.
        grid: A PNG file to save some of the images in.
    """
    from workbench.data import example, features, overview
    from workbench.data.model_input import check_images
    from workbench.viz.grid import Grid

    data = _dataset([path, *more], reading)
    catalog = data._catalog
    damage = getattr(catalog, "damage", [])
    if verify:
        if not isinstance(data, wb.Records):
            raise WorkbenchError(
                f"{path} holds no records, so it has no checksums to verify. --audit decodes every image."
            )
        damage = data.verify()
    findings = wb.audit(data) if audit else []
    first_record = {key: features.describe(values) for key, values in data[0].features.items()} if len(data) else {}
    if grid:
        check_images(data)
        Grid(example.tiles(catalog, data.indices[:16], 200), data._summary()).plot().save(grid)
    if as_json:
        summary = {
            "format": catalog.format,
            "records": len(data),
            "splits": {name: len(part) for name, part in data.splits.items()},
            "class_counts": data.class_counts,
            "layout": {name: getattr(data.layout, name) for name in _LAYOUT},
            "first_record": first_record,
            "guesses": data.guesses,
            "damage": [asdict(fault) for fault in damage],
        }
        if audit:
            summary["findings"] = [
                {"kind": finding.kind, "message": finding.message, "records": finding.records} for finding in findings
            ]
        print(json.dumps(summary, indent=1, default=str))
    else:
        _print(repr(data) if isinstance(data, wb.Records) else f"{data._summary()}\nRead as {catalog.format}.")
        _print(f"Image: {catalog.schema.image_key or 'none'}. Label: {catalog.schema.label_key or 'none'}.")
        _print(
            *data.notes, _table(*overview.count_table(data)), _table(["Feature", "First example"], first_record.items())
        )
        _print(*(f"Damage: {fault}" for fault in damage))
        if verify and not damage:
            _print("Every checksum is right.")
        if audit:
            _print(findings)
    return bool(damage or catalog.faults)


@app.command
def train(
    data: str,
    out: str,
    /,
    *,
    validation: str | None = None,
    recipe: str | None = None,
    export: str | None = None,
    training: TrainFlags = _TRAINING,
    reading: ReadFlags = _READING,
) -> None:
    """Train a classifier on any dataset, on the GPU if there is one.

    Args:
        validation: Another dataset for choosing the best epoch.
        recipe: A saved recipe, or a preset and a size such as light:64.
        export: Also write the model as this .keras, .tflite or .onnx file, or SavedModel folder.
    """
    if export:
        from workbench.training.export.exporter import Destination

        Destination(export)  # a wrong name is refused before training
    run = wb.train(
        _dataset([data], reading), out, validation=validation, recipe=_recipe(recipe), **as_options(training)
    )
    _print(run)
    if export:
        _print(f"Exported {run.export(export)}")


@app.command
def evaluate(
    run: str,
    data: str,
    /,
    *,
    split: str | None = None,
    predicting: PredictFlags = _PREDICTING,
    reading: ReadFlags = _READING,
) -> None:
    """Score a run on any dataset.

    --class-names gives the dataset's name for each of the model's classes, in their order. For records that have only
    numbers, it names those.

    Args:
        split: train, validation, test or all. By default validation, else test, else the images that the model did
            not train on. all scores those too.
    """
    from workbench.training.evaluation import score_table

    options = as_options(predicting)
    dataset = _dataset([data], replace(reading, class_names=None))
    has_only_numbers = isinstance(dataset, wb.Records) and not dataset._catalog.classes.has_names
    if has_only_numbers and reading.class_names is not None:
        dataset = _dataset([data], reading)
    else:
        options["class_names"] = reading.class_names
    result = wb.open_run(run).evaluate(dataset, split=split, **options)
    worst = (
        [mistake.filename or f"example {mistake.index}", mistake.class_name, mistake.predicted]
        for mistake in result.mistakes[:10]
    )
    _print(result, *result.notes, _table(*score_table(result)), _table(["Worst mistakes", "True", "Predicted"], worst))


@app.command
def predict(
    run: str,
    path: str,
    /,
    *more: str,
    csv: str | None = None,
    all_classes: bool = False,
    skip_bad: bool = False,
    predicting: PredictFlags = _PREDICTING,
) -> None:
    """Label image files, all images under folders, or a dataset, as CSV.

    Args:
        csv: A file to save to instead of printing.
        all_classes: Add a column for the probability of each class.
        skip_bad: List corrupt files instead of stopping.
    """
    predictions = wb.open_run(run).predict([path, *more], skip_bad=skip_bad, **as_options(predicting))
    for note in predictions.notes:
        print(note, file=sys.stderr)
    if csv:
        predictions.save(csv, all_classes=all_classes)
        _print(f"Wrote {counted(len(predictions), 'row')} to {csv}.")
    else:
        _print(predictions.csv(all_classes=all_classes).rstrip("\n"))


@app.command
def doctor() -> bool:
    """Run a training step, and check the GPU, the flowers and the weights."""
    report = wb.doctor()
    print(report)
    return not report.ok


_UNDERSCORES = Parameter(name_transform=str, allow_repeating=True)


@classic.command(default_parameter=_UNDERSCORES)
def folders(*, input: str, train_output: str, eval_output: str, train_size: float = 0.8) -> None:
    """Class folders to a training and an evaluation file."""
    counts = wb.classic.convert_folders(input, train_output, eval_output, train_size=train_size)
    _print_written(zip((train_output, eval_output), counts, strict=True))


@classic.command(default_parameter=_UNDERSCORES)
def raw(*, data_dir: str, tfrecord_writer: str) -> None:
    """Numbered folders to raw 224 x 224 pixels."""
    _print_written([(tfrecord_writer, wb.classic.write_tfrecord(data_dir, tfrecord_writer))])


@classic.command(name="bin")
def binaries(*, data_dir: str, size: Whole = None) -> None:
    """NAME_train, NAME_val and NAME_test to three files in NAME.

    Args:
        size: The images' side, by default 256.
    """
    _print_written(wb.classic.convert_bins(data_dir, size=256 if size is None else size).items())


def _recipe(text: str | None) -> "wb.Recipe | None":
    """Load a saved recipe, or make a preset such as `light` or `light:64`."""
    from workbench.augment.recipe import PRESETS

    if not text:
        return None
    match = re.fullmatch(r"([a-z_ -]+)(?::(\d+))?", text)
    if not match or os.path.exists(text):
        return wb.Recipe.load(text)
    name = re.sub("[_-]", " ", match[1])
    check_choice("--recipe", name, PRESETS)
    return PRESETS[name](int(match[2])) if match[2] else PRESETS[name]()


def _dataset(paths: list[str], reading: ReadFlags) -> "wb.Dataset":
    return wb.open_dataset(paths if len(paths) > 1 else paths[0], **as_options(reading))


def _paths_and_flags(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Separate the paths from Beam's flags. After two or more leading paths, all other words are Beam's."""
    paths = list(takewhile(lambda word: not word.startswith("-"), words))
    if len(paths) >= 2:
        return paths, list(words[len(paths) :])
    return [word for word in words if not word.startswith("-")], [word for word in words if word.startswith("-")]


def _usage_error(message: str) -> SystemExit:
    print(f"Error: {message}", file=sys.stderr)
    return SystemExit(2)


def _print_written(counts: Iterable[tuple[object, int]]) -> None:
    _print(*(f"Wrote {counted(count, 'record')} to {path}." for path, count in counts))


def _table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Align some rows below an empty line and their header. With no rows, return no text."""
    lines = [list(map(str, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return "\n" + "\n".join(padded) if len(lines) > 1 else ""


def _print(*lines: object) -> None:
    for line in filter(None, map(str, lines)):
        print(re.sub(r"[\0-\x08\x0b-\x1f\x7f]", "?", line))  # a record's text must not steer the terminal
