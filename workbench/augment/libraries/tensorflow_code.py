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
    tf.debugging.assert_type(image, tf.uint8, "Give the image as it was decoded, before any resize or scaling")
    channels = image.shape[-1]
{0}    return tf.ensure_shape(image, ({2[0]}, {2[1]}, channels))


@tf.autograph.experimental.do_not_convert
def preprocess(image):
    """Turn a uint8 image into a float32 one for evaluation or prediction."""
    tf.debugging.assert_type(image, tf.uint8, "Give the image as it was decoded, before any resize or scaling")
    channels = image.shape[-1]
{1}    return tf.ensure_shape(image, ({3[0]}, {3[1]}, channels))
'''
_MIX = '''

@tf.autograph.experimental.do_not_convert
def mix(images, labels, seed):
    """Apply the rest of the recipe to a shuffled batch from `augment`, with one-hot labels."""
    channels = images.shape[-1]
    labels = tf.cast(labels, tf.float32)
{0}    return tf.ensure_shape(images, (None, {1[0]}, {1[1]}, channels)), labels
'''
_STAGE = """
    def mix_one(row):
        image, label, partner, seed = row
{}        return image, label

    partners = tf.roll(images, 1, 0), tf.roll(labels, 1, 0)  # each example's neighbor
    seeds = tf.random.split(seed, tf.shape(images)[0] + 1)
    seed, seeds = seeds[0], seeds[1:]
    images, labels = tf.map_fn(mix_one, (images, labels, partners, seeds), fn_output_signature=(tf.float32, tf.float32))
"""
# For each kind of step: its first arguments, its line, and its line under a condition.
_FORMS = {
    GeometricStep: ("moves", "moves = {0}\n", "moves = only_if({1}, {0})\n"),
    Mix: (
        "image, label, partner",
        "image, label = {0}\n",
        "applies = {1}\nimage, label = tf.cond(applies, lambda: {0}, lambda: (image, label))\n",
    ),
    Step: ("image", "image = {0}\n", "applies = {1}\nimage = tf.cond(applies, lambda: {0}, lambda: image)\n"),
}


def tensorflow_code(steps: Sequence[Step], evaluation: Sequence[Step]) -> str:
    """Write the source for built-in steps."""
    stages: list[list[Step]] = [[]]  # a step that mixes needs a batch, and so begins a new one
    for step in steps:
        if any(isinstance(part, Mix) for part in enabled_steps([step])):
            stages.append([])
        stages[-1].append(step)
    first, *later = stages
    code = _FUNCTIONS.format(_body(first), _body(evaluation), fixed_size(first), fixed_size(evaluation))
    if later:
        code += _MIX.format("".join(_STAGE.format(indent(_body(stage), "    ")) for stage in later), fixed_size(steps))
    return _with_definitions(code)


def _body(steps: Iterable[Step]) -> str:
    seeds = count()
    lines = [line for step in steps if step.enabled for line in _lines(step, step.p, [], seeds)]
    body = "image = as_floats(image)\n"
    for is_geometric, run in groupby(lines, lambda line: line.startswith("moves")):
        calls = "".join(run)
        if is_geometric:
            # The quick sampler only crops, flips and scales, within the image. TensorFlow 1 sampled past its edge.
            is_upright = not re.search("pad|tf1|turns|rotate|zoom|shear|shift|perspective", calls)
            if re.search("resize|zoom|perspective", calls) and "tf1" not in calls:
                calls += "image, moves = antialiased(image, moves)\n"
            calls = f"moves = start_moves(image)\n{calls}image = resample{'_upright' * is_upright}(image, moves)\n"
        body += calls
    # A first run that only crops and flips is quicker on bytes, and converts them itself.
    body = re.sub(r"\Aimage = .*\n(?=(moves = .*\n)+image = resample_upright)", "", body)
    seed_count = next(seeds)
    return indent(f"seeds = tf.unstack(tf.random.split(seed, {seed_count}))\n{body}" if seed_count else body, "    ")


def _lines(step: Step, chance: float, conditions: list[str], seeds: Iterator[int]) -> Iterator[str]:
    """Yield the code for a step, or for each option of a OneOf. `seeds` counts those that are used."""
    if chance < 1:
        conditions = [*conditions, f"uniform(seeds[{next(seeds)}]) < {chance}"]
    if isinstance(step, OneOf):
        choice = f"choose(seeds[{next(seeds)}], weights={[float(option.p) for option in step._options]})"
        for index, option in enumerate(step._options):
            yield from _lines(option, 1, [*conditions, f"{choice} == {index}"], seeds)
        return
    arguments, plain, conditional = next(form for kind, form in _FORMS.items() if isinstance(step, kind))
    if step.is_random:
        arguments += f", seeds[{next(seeds)}]"
    for field in sorted(fields(step)[2:], key=attrgetter("kw_only")):  # all but `p` and `enabled`
        arguments += f", {field.name}={getattr(step, field.name)!r}"
    name = re.sub(r"\B([A-Z])", r"_\1", type(step).__name__).lower()
    condition = f"({') & ('.join(conditions)})" if conditions[1:] else "".join(conditions)
    yield (conditional if conditions else plain).format(f"{name}({arguments})", condition)


def _with_definitions(code: str) -> str:
    """Add the definitions and imports that the code uses. Each definition uses only those above it."""
    definitions = Path(__file__).with_name("tensorflow_steps.py").read_text().split("\n\n\n")
    used = _names_in(code)
    helpers = ""
    for definition in reversed(definitions):
        if re.findall(r"(?m)^(?:def )?(\w+)", definition)[0] in used:
            used |= _names_in(definition)
            helpers = f"\n\n{definition}\n{helpers}"
    imports = "".join(f"import {name}\n" for name in ("collections", "functools", "math") if name in used)
    return f"{imports}\n{code}{helpers}".lstrip()


def _names_in(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
