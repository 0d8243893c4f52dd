"""What each command does. Results go to stdout, and progress to stderr."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import workbench as wb
from workbench import files, plots
from workbench import lab as lessons
from workbench.errors import WorkbenchError, check_choice, counted
from workbench.records import examples

_READING = ("image_key", "label_key", "shape", "dtype", "channels_first")
_SOURCE_OPTIONS = {
    "Records": _READING,
    "ImageList": ("root", "path_column", "label_column", "split_column"),
    "CifarBin": ("shape", "label_bytes", "label_index", "channels_first"),
}
_FLAGS = (
    "skip_bad|overwrite|resume|class_names|image_key|label_key|label_bytes|dtype|shape"
    "|root|layout|encoding|model|preset|batch_size|[a-z]+_column"
)


def lab(passed_on: list[str], folder: str = "workbench-lessons", copy_only: bool = False) -> int:
    path = files.local_path(folder)
    print(f"Copied {counted(len(lessons.copy_lessons(path)), 'lesson')} into {path}.", flush=True)
    return 0 if copy_only else lessons.open_lab(path, passed_on)


def convert(
    sources: list[str],
    out: str,
    survey: bool = False,
    beam: bool = False,
    passed_on: Sequence[str] = (),
    **options: Any,
) -> None:
    from workbench.sources.recognition import kind_of

    kinds = [kind_of(files.existing_path(path)) for path in sources]
    own = {name: options.pop(name) for names in _SOURCE_OPTIONS.values() for name in names if name in options}
    opened = []
    for path, kind in zip(sources, kinds, strict=True):
        given = {name: own[name] for name in _SOURCE_OPTIONS.get(kind.__name__, ()) if name in own}
        opened.append((wb.open_records if kind is wb.Records else kind)(path, **given))
    if unused := own.keys() - {name for kind in kinds for name in _SOURCE_OPTIONS.get(kind.__name__, ())}:
        raise WorkbenchError(f"--{min(unused).replace('_', '-')} does not apply to this kind of source. Leave it out.")
    options |= _class_names(options)
    if survey:
        found = wb.survey(opened, **options)
        counts = ([name, *(split[name] for split in found.counts.values())] for name in found.class_names)
        _print(found, *found.notes, _table(["Class", *found.counts], counts), *found.findings)
        _print(*(f"Bad: {name}: {reason}" for name, reason in found.bad))
        return
    records = wb.convert(opened, out, beam_options=passed_on if beam else None, **options)
    _print(records, *records._remarks(), *(f"Skipped {name}: {reason}" for name, reason in records.skipped))


def inspect(
    paths: list[str], verify: bool = False, audit: bool = False, as_json: bool = False, grid: str = "", **options: Any
) -> bool:
    records = _records(paths, options)
    damage = records.verify() if verify else records._store.damage
    findings = wb.audit(records) if audit else []
    features = {key: examples.describe(values) for example in records[:1] for key, values in example.features.items()}
    if grid:
        plots.grid(records._with_pictures()._tiles(records[:16].indices, 200), repr(records)).save(grid)
    if as_json:
        summary = {
            "records": len(records),
            "splits": {name: len(part) for name, part in records.splits.items()},
            "class_counts": records.class_counts,
            "layout": {name: getattr(records.layout, name) for name in _READING},
            "first_record": features,
            "guesses": records.guesses,
            "damage": [asdict(fault) for fault in damage],
        }
        found = [{"kind": one.kind, "message": one.message, "records": one.records} for one in findings]
        print(json.dumps(summary | ({"findings": found} if audit else {}), indent=1, default=str))
    else:
        layout = records.layout
        _print(records, f"Image: {layout.image_key or 'none'}. Label: {layout.label_key or 'none'}.")
        _print(*(remark for remark in records._remarks() if not remark.startswith("Damage")))
        _print(_table(*records._count_table()), _table(["Feature", "First record"], map(list, features.items())))
        _print(*(f"Damage: {fault}" for fault in damage), "Every checksum is right." * (verify and not damage))
        _print(findings if audit else "")
    return bool(damage)


def train(records: str, out: str, recipe: str = "", export: str = "", **options: Any) -> None:
    from workbench.augment.recipe import PRESETS

    opened, chosen = _records([records], options), None
    if recipe and not os.path.exists(recipe) and (match := re.fullmatch(r"([a-z_ -]+)(?::(\d+))?", recipe)):
        name = re.sub("[_-]", " ", match[1])
        check_choice("--recipe", name, PRESETS)
        chosen = PRESETS[name](*map(int, filter(None, [match[2]])))
    elif recipe:
        chosen = wb.Recipe.load(recipe)
    run = wb.train(opened, out, recipe=chosen, **options)
    _print(run, f"Exported {run.export(export)}" if export else "")


def evaluate(run: str, records: str, **options: Any) -> None:
    result = wb.open_run(run).evaluate(_records([records], options))
    worst = ([one.filename or f"record {one.index}", one.class_name, one.predicted] for one in result.mistakes[:10])
    _print(result, *result.notes, _table(["Class", "Images", "Recall", "Precision"], result._rows()))
    _print(_table(["Worst mistakes", "True", "Predicted"], worst))


def predict(run: str, paths: list[str], csv: str = "", **options: Any) -> None:
    predictions = wb.open_run(run).predict(paths, **options)
    if csv:
        predictions.save(csv)
    _print(f"Wrote {counted(len(predictions), 'row')} to {csv}." if csv else predictions.csv().rstrip("\n"))


def doctor() -> bool:
    print(report := wb.doctor())
    return not report.ok


def classic(script: str, **options: Any) -> None:
    if script == "folders":
        written = dict(
            zip((options["train_output"], options["eval_output"]), wb.classic.convert_folders(**options), strict=True)
        )
    elif script == "raw":
        written = {options["path"]: wb.classic.write_tfrecord(**options)}
    else:
        written = wb.classic.convert_bins(**options)
    _print(*(f"Wrote {counted(count, 'record')} to {path}." for path, count in written.items()))


def with_flags(message: str) -> str:
    """Spell the options in a message as the command line takes them."""
    message = message.replace("shape=(height, width, channels)", "shape=HxWxC")
    return re.sub(
        rf"(?<= )({_FLAGS})=(True)?", lambda match: f"--{match[1].replace('_', '-')}{'' if match[2] else '='}", message
    )


def _records(paths: list[str], options: dict[str, Any]) -> Any:
    """Open records with the flags that are about reading, which are taken out of `options`."""
    reading = _class_names(options) | {name: options.pop(name) for name in _READING if name in options}
    return wb.open_records(paths if len(paths) > 1 else paths[0], **reading)


def _class_names(options: dict[str, Any]) -> dict[str, Any]:
    names = options.pop("class_names", None)
    return {"class_names": names.split(",") if names and "," in names and not os.path.exists(names) else names}


def _table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [list(map(str, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return (
        "" if len(lines) < 2 else "\n" + "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    )


def _print(*lines: object) -> None:
    for line in filter(None, map(str, lines)):
        print(re.sub(r"[\0-\x08\x0b-\x1f\x7f]", "?", line))  # a record's text must not steer the terminal
