"""The command line's flags. One that is left out is not passed on, so the function's default holds."""

import argparse
from functools import partial
from typing import Any

from workbench import __version__


def parser() -> argparse.ArgumentParser:
    main = argparse.ArgumentParser(prog="workbench", description="From labelled images to a trained classifier.")
    main.add_argument("--version", action="version", version=__version__)
    command = _subcommands(main, "command")

    add = command("lab", "copy the lessons to a folder and open JupyterLab there; other flags go to JupyterLab")
    add("folder", nargs="?", help="default: workbench-lessons")
    add("--copy-only", action="store_true", help="do not start JupyterLab")

    _convert(command("convert", "make TFRecords from class folders, a table, .bin files or records"))

    add = command("inspect", "describe anybody's TFRecords; exits with 1 if they are damaged")
    add("paths", nargs="+", metavar="PATH")
    add("--verify", action="store_true", help="check every checksum")
    add("--audit", action="store_true", help="look for copies, leaks and poor images")
    add("--json", dest="as_json", action="store_true", help="print JSON")
    add("--grid", metavar="FILE.png", help="save a grid of images")
    _reading(add)

    _train(command("train", "train a classifier, on the GPU if there is one"))

    add = command("evaluate", "score a run on records")
    add("run")
    add("records")
    _reading(add)

    add = command("predict", "label images, as CSV")
    add("run")
    add("paths", nargs="+", metavar="PATH", help="image files or folders")
    add("--csv", metavar="FILE", help="save to a file instead of printing")
    add("--skip-bad", action="store_true", help="list corrupt files instead of stopping")

    command("doctor", "run a training step, and check the GPU, flowers and weights")

    script = _subcommands(command("classic", "the TensorFlow 1 scripts, with their flags").__self__, "script")
    add = script("folders", "class folders to a training and an evaluation file")
    for flag in ("--input", "--train_output", "--eval_output"):
        add(flag, required=True)
    add("--train_size", type=float, help="default: 0.8")
    add = script("raw", "numbered folders to raw 224 x 224 pixels")
    add("--data_dir", required=True)
    add("--tfrecord_writer", required=True, dest="path", metavar="FILE")
    add = script("bin", "NAME_train, NAME_val and NAME_test to three files in NAME")
    add("--data-dir", required=True)
    add("--size", type=int, help="the images' side; default: 256")
    return main


def _subcommands(parent: argparse.ArgumentParser, name: str) -> Any:
    """A function that adds a subcommand, and returns the function that adds its flags."""
    group = parent.add_subparsers(dest=name, required=True, metavar=name.upper())
    make = partial(group.add_parser, argument_default=argparse.SUPPRESS, allow_abbrev=False)
    return lambda command, text: make(command, help=text, description=text).add_argument


def _numbers(text: str) -> int | tuple[int, ...]:
    try:
        numbers = tuple(int(part) for part in text.lower().replace(",", "x").split("x"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 224 or 32x32x3") from None
    return numbers if len(numbers) > 1 else numbers[0]


def _column(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _reading(add: Any) -> None:
    add("--class-names", metavar="NAMES", help="a file of names, or names with commas between them")
    add("--image-key", help="for records: the image's feature")
    add("--label-key", help="for records: the label's feature")
    add("--shape", type=_numbers, metavar="HxWxC", help="of bare pixels")
    add("--dtype", help="of bare pixels in records")
    add("--channels-first", action=argparse.BooleanOptionalAction, help="a plane for each colour")


def _convert(add: Any) -> None:
    add("sources", nargs="+", metavar="SOURCE", help="several are merged")
    add("out", metavar="OUT")
    add("--survey", action="store_true", help="tell what would happen, and write nothing")
    add("--train-size", type=float, help="default: 0.8")
    add("--test-size", type=float, help="default: 0")
    add("--seed", type=int)
    add("--size", type=_numbers, metavar="SIDE|HxW")
    add("--fit", help="crop (default), pad or stretch")
    add("--encoding", help="keep (default), jpeg, png or raw")
    add("--layout", help="imagenet (default) or simple")
    add("--shards", type=int, help="files for the largest split")
    add("--decisions", metavar="FILE", help="records to drop or relabel")
    add("--skip-bad", action="store_true", help="leave corrupt files out instead of stopping")
    add("--overwrite", action="store_true", help="replace a dataset in OUT")
    add("--workers", type=int, help="default: one for each core")
    add("--beam", action="store_true", help="run on Apache Beam; other --flag=value options go to it")
    _reading(add)
    add("--root", help="for a table: the images' folder")
    for kind in ("path", "label", "split"):
        add(f"--{kind}-column", type=_column, metavar="COLUMN", help="for a table: a header, or a number from 0")
    add("--label-bytes", type=int, help="for .bin files: 0, 1 or 2")
    add("--label-index", type=int, help="for .bin files: 0 is CIFAR-100's coarse label")


def _train(add: Any) -> None:
    add("records")
    add("out")
    add("--recipe", metavar="FILE|PRESET", help="a saved recipe, or a preset and a size such as light:64")
    add("--model", help="small (default), resnet or pretrained")
    add("--preset", help="for pretrained: a keras-hub preset or a folder")
    for flag in ("--epochs", "--batch-size", "--patience", "--seed"):
        add(flag, type=int)
    add("--learning-rate", type=float)
    for flag in ("--balance-classes", "--fine-tune", "--resume", "--overwrite", "--tensorboard"):
        add(flag, action="store_true")
    for flag in ("--mixed-precision", "--xla"):
        add(flag, action=argparse.BooleanOptionalAction, help="default: on for GPUs")
    add("--export", metavar="FILE.keras", help="also write a model that needs only Keras")
    _reading(add)
