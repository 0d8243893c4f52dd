"""A recipe as source that needs only TensorFlow: a call for each step, and the functions that these need."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from itertools import count, groupby
from operator import attrgetter
from pathlib import Path
from textwrap import indent

from workbench.augment.chain import fixed_size
from workbench.augment.steps.choice import OneOf
from workbench.augment.steps.mixing import Mix
from workbench.augment.steps.step import GeometricStep, Step, enabled_steps

_FUNCTIONS = '''import tensorflow as tf


@tf.autograph.experimental.do_not_convert
def augment(image, seed):
    """Turn a uint8 image into a float32 one for training. `seed` is two integers, new for each image and epoch."""
{training}

@tf.autograph.experimental.do_not_convert
def preprocess(image):
    """Turn a uint8 image into a float32 one for evaluation or prediction."""
{evaluation}'''
_FOR_ONE_IMAGE = """\
    tf.debugging.assert_type(image, tf.uint8, "Give the image as it was decoded, before any resize or scaling")
    channels = image.shape[-1]
{body}    return tf.ensure_shape(image, ({size[0]}, {size[1]}, channels))
"""
_MIX = '''

@tf.autograph.experimental.do_not_convert
def mix(images, labels, seed):
    """Apply the rest of the recipe to a shuffled batch from `augment`, with one-hot labels."""
    channels = images.shape[-1]
    labels = tf.cast(labels, tf.float32)
{stages}    return tf.ensure_shape(images, (None, {size[0]}, {size[1]}, channels)), labels
'''
_STAGE = """
    def mix_one(row):
        image, label, partner, seed = row
{body}        return image, label

    partners = tf.roll(images, 1, 0), tf.roll(labels, 1, 0)  # each example's neighbor
    seeds = tf.random.split(seed, tf.shape(images)[0] + 1)
    seed, seeds = seeds[0], seeds[1:]
    images, labels = tf.map_fn(mix_one, (images, labels, partners, seeds), fn_output_signature=(tf.float32, tf.float32))
"""

# These are searched for in the generated calls. `pad` and `tf1` are values of arguments, and the rest name functions.
_NEEDS_GRAY_OR_RGB = re.compile("saturation|hue|greyscale|jpeg|normalize|clahe|_augment")
# The quick sampler only crops, flips and scales, within the image. TensorFlow 1 samples past its edge.
_NEEDS_FULL_SAMPLER = re.compile("pad|tf1|turns|rotate|zoom|shear|shift|perspective")


def tensorflow_code(steps: Sequence[Step], evaluation: Sequence[Step]) -> str:
    """Write the source for built-in steps."""
    stages: list[list[Step]] = [[]]  # a step that mixes needs a batch, so it begins a new stage
    for step in steps:
        if any(isinstance(part, Mix) for part in enabled_steps([step])):
            stages.append([])
        stages[-1].append(step)
    first, *later = stages
    code = _FUNCTIONS.format(training=_for_one_image(first), evaluation=_for_one_image(evaluation))
    if later:
        mixing = "".join(_STAGE.format(body=indent(_body(stage), "    ")) for stage in later)
        code += _MIX.format(stages=mixing, size=fixed_size(steps))
    return _with_definitions(code)


def _for_one_image(steps: Sequence[Step]) -> str:
    return _FOR_ONE_IMAGE.format(body=_body(steps), size=fixed_size(steps))


def _body(steps: Iterable[Step]) -> str:
    """Write the lines that apply steps to `image`.

    A geometric step only adds to `moves`, the transforms so far. The image is resampled once, after the last of a run.
    """
    seeds = count()
    lines = [line for step in steps if step.enabled for line in _lines(step, step.p, [], seeds)]
    body = ""
    for is_geometric, run in groupby(lines, lambda line: line.startswith("moves")):
        calls = "".join(run)
        body += _resampled(calls) if is_geometric else calls
    # A first run that only crops and flips is quicker on bytes, and converts them itself.
    if not re.match(r"(moves = .*\n)+image = resample_upright", body):
        body = f"image = as_floats(image)\n{body}"
    if _NEEDS_GRAY_OR_RGB.search(body):
        body = f"image = gray_or_rgb(image)\n{body}"
    seed_count = next(seeds)
    if seed_count:
        body = f"seeds = tf.unstack(tf.random.split(seed, {seed_count}))\n{body}"
    return indent(body, "    ")


def _resampled(calls: str) -> str:
    """Complete the lines of neighboring geometric steps, so that the image is resampled once for all of them."""
    sampler = "resample" if _NEEDS_FULL_SAMPLER.search(calls) else "resample_upright"
    if re.search("resize|zoom|perspective", calls) and "tf1" not in calls:
        calls += "image, moves = antialiased(image, moves)\n"
    return f"moves = start_moves(image)\n{calls}image = {sampler}(image, moves)\n"


def _lines(step: Step, chance: float, conditions: list[str], seeds: Iterator[int]) -> Iterator[str]:
    """Yield the code for a step, or for each option of a OneOf. `seeds` counts those that are used."""
    if chance < 1:
        conditions = [*conditions, f"uniform(seeds[{next(seeds)}]) < {chance}"]
    if isinstance(step, OneOf):
        choice = f"choose(seeds[{next(seeds)}], weights={[float(option.p) for option in step._options]})"
        for index, option in enumerate(step._options):
            yield from _lines(option, 1, [*conditions, f"{choice} == {index}"], seeds)
        return
    target = arguments = "image"
    if isinstance(step, GeometricStep):
        target = arguments = "moves"
    elif isinstance(step, Mix):
        target = "(image, label)"
        arguments = "image, label, partner"
    if step.is_random:
        arguments += f", seeds[{next(seeds)}]"
    for field in sorted(fields(step)[2:], key=attrgetter("kw_only")):  # all but `p` and `enabled`
        arguments += f", {field.name}={getattr(step, field.name)!r}"
    name = re.sub(r"\B([A-Z])", r"_\1", type(step).__name__).lower()
    call = f"{name}({arguments})"
    if not conditions:
        yield f"{target} = {call}\n"
        return
    condition = conditions[0] if len(conditions) == 1 else " & ".join(f"({part})" for part in conditions)
    if isinstance(step, GeometricStep):
        yield f"moves = only_if({condition}, {call})\n"
    else:
        yield f"applies = {condition}\n{target} = tf.cond(applies, lambda: {call}, lambda: {target})\n"


def _with_definitions(code: str) -> str:
    """Add the definitions and imports that the code uses. Each definition uses only those above it."""
    definitions = Path(__file__).with_name("tensorflow_steps.py").read_text().split("\n\n\n")
    used = _names_in(code)
    helpers = ""
    for definition in reversed(definitions):
        name = re.findall(r"(?m)^(?:def )?(\w+)", definition)[0]  # from its first line that is no comment
        if name in used:
            used |= _names_in(definition)
            helpers = f"\n\n{definition}\n{helpers}"
    imports = "".join(f"import {name}\n" for name in ("collections", "functools", "math") if name in used)
    return f"{imports}\n{code}{helpers}".lstrip()


def _names_in(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
