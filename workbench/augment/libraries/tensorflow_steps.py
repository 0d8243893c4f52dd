"""The built-in steps in plain TensorFlow. Nothing imports this: `tensorflow_code` copies what a recipe needs of it.

A step's function has its name in snake case and takes its settings by name. A geometric one adds to the `moves` that
wait to be resampled, and a random one takes a `seed`. Each definition uses only those above it.
"""
# mypy: allow-untyped-defs

import collections
import functools
import math

import tensorflow as tf


def uniform(seed, low=0.0, high=1.0, shape=()):
    return tf.random.stateless_uniform(shape, seed, low, high)


def choose(seed, weights):
    """Pick an index, with chances in proportion to the weights."""
    return tf.argmax(tf.cumsum(weights) > uniform(seed, 0, sum(weights)))


def shape_of(image):
    return tf.cast(tf.shape(image)[:2], tf.float32)


def as_floats(image):
    """Scale bytes to 0 to 1. Dequantizing takes one pass, where a cast and a division take two."""
    return image if image.dtype == tf.float32 else tf.quantization.dequantize(tf.bitcast(image, tf.quint8), 0, 1)


def as_ints(values):
    return tf.cast(values, tf.int32)


def blend(start, end, share):
    """Go a share of the way from one value to another."""
    return start + (end - start) * share


def pixel_centers(shape):
    """Return a row of y and a row of x, with a column for each pixel."""
    return tf.reshape(tf.meshgrid(tf.range(shape[0]), tf.range(shape[1]), indexing="ij"), [2, -1]) + 0.5


# A geometric step only adds a move to a list, and the image is resampled once for the whole list.
# A move takes a point (y, x) of its output back to its input, both in pixels from the center: through the 3 x 3 matrix
# `warp`, times `step`, plus `offset`. `shape` is that of its output, and `fill` is for what it uncovers.
Move = collections.namedtuple("Move", "warp step offset shape fill")


def matrix_of(move):
    columns = tf.concat([tf.linalg.diag(move.step), move.offset[:, None]], 1)
    return tf.concat([columns, [[0, 0, 1]]], 0) @ move.warp


def window(moves, size, step, offset=0, fill=None):
    """Add a move to an output of `size`, whose pixels lie `step` apart in the input, around `offset`."""
    both = tf.ones(2)
    return [*moves, Move(tf.eye(3), both * step, both * offset, both * size, fill)]


def start_moves(image):
    """Start a list of moves. The first leads from the image's center to its corner, where indices count from."""
    return window([], shape_of(image), 1, shape_of(image) / 2)


def warped(moves, warp, fill):
    """Add a move by a matrix, which keeps the shape."""
    return [*moves, Move(warp, tf.ones(2), tf.zeros(2), moves[-1].shape, fill)]


def linear(moves, a, b, c, d, fill):
    return warped(moves, [[a, b, 0], [c, d, 0], [0, 0, 1]], fill)


def only_if(condition, moves):
    """Unless the condition holds, replace the last move's four tensors by those of a move that changes nothing."""
    *earlier, move = moves
    unmoved = tf.eye(3), 1.0, 0.0, earlier[-1].shape
    tensors = map(functools.partial(tf.where, condition), move, unmoved)
    return [*earlier, Move(*tensors, move.fill)]


def resize(moves, size, fit, fill):
    """Scale the whole image. `step` is how many of its pixels go to one of the output, down and across."""
    step = moves[-1].shape / size
    if fit == "crop":
        return window(moves, size, tf.reduce_min(step))
    if fit == "pad":
        return window(moves, size, tf.reduce_max(step), fill=fill)
    return window(moves, size, step, (1 - step) / 2 if fit == "tf1" else 0)  # TensorFlow 1 has no half-pixel centers


def crop(moves, size, pick_corner):
    """Crop at the corner that `pick_corner` picks, from the pixels that there are to spare down and across."""
    shape = moves[-1].shape
    step = tf.minimum(1.0, tf.reduce_min(shape / size))  # an image that is too small is enlarged
    room = shape - step * size
    corner = pick_corner((room + 1e-3) // 1)  # the small term keeps rounding from costing a pixel
    return window(moves, size, step, corner - room / 2)


def center_crop(moves, size):
    return crop(moves, size, lambda room: room // 2)


def random_crop(moves, seed, size):
    return crop(moves, size, lambda room: uniform(seed, 0, room + 1, [2]) // 1)


def random_resized_crop(moves, seed, size, low, high, stretch):
    shape = moves[-1].shape
    area, power, position = tf.split(uniform(seed, [low, -0.5, -0.5, -0.5], [high, 0.5, 0.5, 0.5], [4]), [1, 1, 2])
    step = tf.reduce_min(shape / size) * area**0.5 * stretch ** (power * [-1, 1])
    step = tf.minimum(step, shape / size)  # the crop stays within the image
    return window(moves, size, step, position * (shape - step * size))


def pad(moves, pixels, fill):
    return window(moves, moves[-1].shape + 2 * pixels, 1, fill=fill)


def flip(moves, direction):
    return window(moves, moves[-1].shape, [1, -1] if direction == "horizontal" else [-1, 1])


def rotated(moves, degrees, fill):
    angle = degrees * math.pi / 180
    return linear(moves, tf.cos(angle), tf.sin(angle), -tf.sin(angle), tf.cos(angle), fill)


def quarter_turns(moves, seed):
    turns = uniform(seed, 0, 4) // 1
    move = rotated(moves, 90 * turns, None)[-1]
    return [*moves, move._replace(shape=tf.roll(move.shape, as_ints(turns), 0))]  # each turn swaps height and width


def rotate(moves, seed, degrees, fill):
    return rotated(moves, uniform(seed, -degrees, degrees), fill)


def zoom(moves, seed, low, high, fill):
    return window(moves, moves[-1].shape, 1 / uniform(seed, low, high), fill=fill)


def shear(moves, seed, degrees, fill):
    return linear(moves, 1, 0, -tf.tan(uniform(seed, -degrees, degrees) * math.pi / 180), 1, fill)


def shifted(moves, fractions, fill):
    shape = moves[-1].shape
    return window(moves, shape, 1, -tf.round(fractions * shape), fill)


def shift(moves, seed, fraction, fill):
    return shifted(moves, uniform(seed, -fraction, fraction, [2]), fill)


def perspective(moves, seed, fraction, fill):
    def to_corners(shifts):
        """Find the matrix that takes the three unit vectors and their sum to the four corners, once shifted."""
        corners = (pixel_centers([2.0, 2.0]) - 1 + shifts) * moves[-1].shape[:, None]
        three, fourth = tf.split(tf.concat([corners, tf.ones([1, 4])], 0), [3, 1], 1)
        return three * tf.transpose(tf.linalg.solve(three, fourth))

    matrix = to_corners(0) @ tf.linalg.inv(to_corners(uniform(seed, -fraction, fraction, [2, 4])))
    return warped(moves, matrix / matrix[2, 2], fill)


def antialiased(image, moves):
    """Halve the image for as long as bilinear sampling would skip pixels."""

    def halved(images, times, block):
        def halve(images):
            return [tf.nn.avg_pool2d(images, block, block, "SAME")]

        shapes = [tf.TensorShape([None] * 4)]
        return tf.while_loop(lambda _: True, halve, [images], shapes, maximum_iterations=as_ints(times))[0]

    first, *later = moves
    scales = tf.norm(tf.linalg.inv(functools.reduce(tf.matmul, map(matrix_of, later))[:2, :2]), axis=0)
    scales = tf.minimum(1.25 * scales, tf.reduce_max(scales))  # a slight stretch halves no axis by itself
    times = tf.nn.relu((1e-5 - tf.math.log(scales)) // math.log(2))  # that the height and the width are halved
    image = halved(halved(image[None], times[0], (2, 1)), times[1], (1, 2))[0]
    return image, [first._replace(step=0.5**times, offset=first.offset / 2**times), *later]


def resample_upright(image, moves):
    """Apply moves that only crop, scale and flip."""
    step = 1
    center = 0
    for move in moves:
        center += step * move.offset
        step *= move.step
    size = move.shape
    scale = 1 / abs(step)
    corner = center - size / scale / 2

    def flipped(image):
        return tf.cond(tf.reduce_any(step < 0), lambda: tf.reverse(image, tf.where(step < 0)[:, 0]), lambda: image)

    def scaled():
        return tf.raw_ops.ScaleAndTranslate(
            images=[as_floats(image)],
            size=as_ints(size),
            scale=scale,
            translation=-corner * scale,
            kernel_type="triangle",
            antialias=False,
        )[0]

    return tf.cond(
        tf.reduce_all((scale == 1) & (corner % 1 == 0)),  # whole pixels need no blending
        lambda: as_floats(flipped(tf.strided_slice(image, as_ints(corner), as_ints(corner + size)))),
        lambda: flipped(scaled()),
    )


def bilinear(look_up, points, shape):
    """Blend what `look_up` gives for the four cells around each point, in a grid of this shape."""
    y, x = tf.unstack(tf.clip_by_value(points - 0.5, 0, shape[:, None] - 1))

    def along(value_at, positions):
        """Blend the values at the whole numbers below and above each position."""
        share = positions - tf.floor(positions)
        return blend(value_at(as_ints(positions)), value_at(as_ints(tf.math.ceil(positions))), share[:, None])

    def in_row(row):
        return along(lambda column: look_up(row * as_ints(shape[1]) + column), x)

    return along(in_row, y)


def resample(image, moves):
    """Trace each pixel of the output back through all moves, and sample the image there."""
    shape = moves[-1].shape
    points = pixel_centers(shape) - shape[:, None] / 2
    new_areas = []
    matrix = tf.eye(3)
    for index, move in reversed(list(enumerate(moves))):
        fill = move.fill
        matrix = matrix_of(move) @ matrix
        if fill is None and index:  # it uncovers nothing, so the points need not be looked at here
            continue
        points = matrix[:, :2] @ points + matrix[:, 2:]
        points = points[:2] / tf.maximum(points[2], 1e-9)
        matrix = tf.eye(3)
        half = moves[index - 1].shape[:, None] / 2  # of the move's input
        if fill == "reflect":
            points = abs((points - half) % (4 * half) - 2 * half) - half
        elif fill == "edge":
            points = tf.clip_by_value(points, 0.5 - half, half - 0.5)
        elif fill is not None:
            new_areas.insert(0, (tf.reduce_any(abs(points + 1e-3) > half, 0), fill))
    look_up = functools.partial(tf.gather, tf.reshape(image, [-1, tf.shape(image)[2]]))
    pixels = bilinear(look_up, points, shape_of(image))
    for is_new, fill in new_areas:
        pixels = blend(pixels, fill, tf.cast(is_new, tf.float32)[:, None])  # which is quicker than tf.where
    return tf.reshape(pixels, [*tf.unstack(as_ints(shape)), -1])


def clip(image):
    return tf.clip_by_value(image, 0, 1)


def gray_or_rgb(image):
    """Refuse any other image, since a step of this recipe works on colors."""
    channels = image.shape[-1] or tf.shape(image)[-1]
    message = "This recipe takes 1 or 3 channels. Decode with channels=3, or pick some"
    with tf.control_dependencies([tf.debugging.assert_equal((channels == 1) | (channels == 3), True, message)]):
        return tf.identity(image)


def by_channel(values, image, combine=tf.reduce_mean):
    """Return a value for each channel. A gray image gets the three combined."""
    return combine(tf.reshape(values * tf.ones(3), [tf.shape(image)[-1], -1]), 1)


def gray(image):
    return image @ by_channel([0.299, 0.587, 0.114], image, tf.reduce_sum)[:, None]


def levels(image):
    """Round to whole numbers from 0 to 255."""
    return as_ints(tf.round(255 * clip(image)))


def brightness(image, seed, delta):
    return image + uniform(seed, -delta, delta)


def exposure(image, seed, low, high):
    return image * uniform(seed, low, high)


def gamma(image, seed, low, high):
    return tf.sign(image) * abs(image) ** uniform(seed, low, high)


def contrast(image, seed, low, high):
    return tf.image.adjust_contrast(image, uniform(seed, low, high))


def saturation(image, seed, low, high):
    identity = tf.eye(tf.shape(image)[2])
    return image @ blend(gray(identity), identity, uniform(seed, low, high))


def hue(image, seed, degrees):
    rgb = image * tf.ones(3)
    return tf.image.adjust_hue(rgb, uniform(seed, -degrees, degrees) / 360)[..., : tf.shape(image)[2]]


def greyscale(image):
    return gray(image) * tf.ones_like(image)


def mirrored(image, before, after):
    """Pad the height and the width with their mirror images, however small the image is."""
    for axis in (0, 1):
        last = tf.shape(image)[axis] - 1
        indices = tf.range(-before[axis], last + 1 + after[axis]) % tf.maximum(2 * last, 1)
        image = tf.gather(image, last - abs(last - indices), axis=axis)
    return image


def filtered(image, kernel):
    """Replace each value by the average of those around it, with these weights."""
    reach = [side // 2 for side in kernel.shape]
    kernels = kernel[..., None, None] / tf.reduce_sum(kernel) * tf.ones([tf.shape(image)[2], 1])
    return tf.nn.depthwise_conv2d(mirrored(image, reach, reach)[None], kernels, [1] * 4, "VALID")[0]


def blur(image, seed, sigma):
    reach = math.ceil(4 * sigma)
    weights = tf.exp(-0.5 * (tf.range(-reach, reach + 1.0) / uniform(seed, 1e-6, sigma)) ** 2)
    return filtered(filtered(image, weights[None]), weights[:, None])


def noise(image, seed, sigma):
    return image + tf.random.stateless_normal(tf.shape(image), seed + 1, 0, uniform(seed, 0, sigma))


def jpeg_quality(image, seed, low, high):
    clipped = clip(image)
    saved = tf.image.adjust_jpeg_quality(clipped, as_ints(uniform(seed, low, high) + 0.5), "INTEGER_ACCURATE")
    return saved + image - clipped  # what lies outside 0 to 1 cannot be saved


def rectangle(image, start, end):
    """Mark the pixels between two corners."""
    centers = tf.transpose(pixel_centers(shape_of(image)))
    return tf.reshape(tf.reduce_all((start < centers) & (centers < end), 1), tf.shape(image[..., :1]))


def cutout(image, seed, fraction):
    sides = tf.round(fraction * shape_of(image))
    corner = uniform(seed, 0, shape_of(image) - sides + 1, [2]) // 1
    return tf.where(rectangle(image, corner, corner + sides), 0.0, image)


def standardize(image):
    """Do as `tf.image.per_image_standardization` does, in fewer passes."""
    image -= tf.reduce_mean(image)
    return image * (tf.cast(tf.size(image), tf.float32) / tf.maximum(2 * tf.nn.l2_loss(image), 1)) ** 0.5


def normalize(image, mean, std):
    return (image - by_channel(mean, image)) / by_channel(std, image)


def enhanced(image, dull, factor):
    """Scale an image's distance from a version of it that has none of some quality."""
    return clip(blend(dull, clip(image), factor))


def sharpen(image, seed, low, high):
    smooth = filtered(clip(image), tf.constant([[1.0, 1, 1], [1, 5, 1], [1, 1, 1]]))
    return enhanced(image, smooth, uniform(seed, low, high))


def posterize(image, seed, low, high):
    width = 2 ** (8 - uniform(seed, low, high + 1) // 1)
    return tf.round(255 * clip(image)) // width * width / 255


def solarize(image, seed, low, high):
    image = clip(image)
    return tf.where(image > uniform(seed, low, high), 1 - image, image)


def auto_contrast(image):
    image = clip(image)
    low = tf.reduce_min(image, (0, 1))
    high = tf.reduce_max(image, (0, 1))
    return tf.where(high > low, (image - low) / (high - low), image)


def histograms(bins, count):
    """Count values that are 256 times their histogram's index, plus their level."""
    return tf.reshape(tf.math.bincount(bins, minlength=256 * count, dtype=tf.float32), [-1, 256])


def equalize(image):
    channels = tf.shape(image)[2]
    bins = 256 * tf.range(channels) + levels(image)
    ranks = tf.cumsum(histograms(bins, channels), 1)
    ranks -= tf.reduce_min(tf.where(ranks > 0, ranks, math.inf), 1, keepdims=True)  # the darkest level becomes black
    totals = ranks[:, -1]
    return tf.where(totals > 0, tf.gather(tf.reshape(ranks, [-1]), bins) / totals, clip(image))


def clahe(image, limit, tiles):
    """Equalize each tile's gray as OpenCV does, and blend between neighboring tiles."""
    grays = gray(image)
    # Unless both sides divide into the tiles, OpenCV pads both.
    rest = tf.shape(image)[:2] % tiles
    padded = mirrored(grays, (0, 0), (tiles - rest) * tf.sign(tf.reduce_max(rest)))
    tile = shape_of(padded)[:, None] / tiles
    area = tf.reduce_prod(tile)
    row, column = tf.unstack(as_ints(pixel_centers(shape_of(padded)) / tile))
    counts = histograms(256 * (row * tiles + column) + levels(tf.reshape(padded, [-1])), tiles**2)
    counts = tf.minimum(counts, tf.maximum(limit * area // 256, 1))
    # What was cut off is distributed again: evenly, and the remainder at equal distances.
    excess = area - tf.reduce_sum(counts, 1, keepdims=True)
    remainder = excess % 256
    dealt = tf.minimum(tf.range(256.0) // (256 // tf.maximum(remainder, 1)) + 1, remainder)
    tables = tf.reshape(tf.cumsum(counts + excess // 256, 1) + dealt, [-1, 1]) / area
    gray_levels = levels(tf.reshape(grays, [-1]))
    points = (pixel_centers(shape_of(image)) - 0.5) / tile
    equalized = bilinear(lambda index: tf.gather(tables, 256 * index + gray_levels), points, tiles * tf.ones(2))
    return clip(image - grays + tf.reshape(equalized, tf.shape(grays)))


def random_operation(image, seed, level, slope, degrees, gain, bits):
    """Apply one of 14 operations. `level` is the share that it gets of the largest amounts, which follow it."""
    signed = tf.sign(uniform(seed + 1) - 0.5) * level
    factor = 1 + gain * signed
    bits = 8 - tf.round(bits * level)

    def moved(move, *amounts):
        return resample(image, move(start_moves(image), *amounts, 0))

    operations = [
        lambda: image,
        lambda: moved(linear, 1, 0, -slope * signed, 1),
        lambda: moved(linear, 1, -slope * signed, 0, 1),
        lambda: moved(shifted, signed * [0, 0.45]),
        lambda: moved(shifted, signed * [0.45, 0]),
        lambda: moved(rotated, degrees * signed),
        lambda: enhanced(image, 0, factor),
        lambda: enhanced(image, gray(clip(image)), factor),
        lambda: enhanced(image, tf.reduce_mean(gray(clip(image))), factor),
        lambda: sharpen(image, seed, factor, factor),
        lambda: posterize(image, seed, bits, bits),
        lambda: solarize(image, seed, 1 - level, 1 - level),
        lambda: auto_contrast(image),
        lambda: equalize(image),
    ]
    return tf.switch_case(as_ints(uniform(seed, 0, 14)), operations)


def rand_augment(image, seed, count, magnitude):
    for operation_seed in tf.unstack(tf.random.split(seed, count)):
        image = random_operation(image, operation_seed, magnitude / 30, slope=0.3, degrees=30, gain=0.9, bits=4)
    return image


def trivial_augment(image, seed):
    level = uniform(seed + 2, 0, 31) // 1 / 30
    return random_operation(image, seed, level, slope=0.99, degrees=135, gain=0.99, bits=6)


def beta(seed, alpha):
    first, second = tf.unstack(tf.random.stateless_gamma([2], seed + 1, alpha, dtype=tf.float64))  # float32 underflows
    return tf.cast(first / (first + second), tf.float32)


def mix_up(image, label, partner, seed, alpha):
    share = 0.5 - abs(beta(seed, alpha) - 0.5)  # the partner gets the smaller share
    return blend(image, partner[0], share), blend(label, partner[1], share)


def cut_mix(image, label, partner, seed, alpha):
    center = uniform(seed, 0, shape_of(image), [2])
    reach = beta(seed, alpha) ** 0.5 / 2 * shape_of(image)
    is_pasted = rectangle(image, center - reach, center + reach)
    share = tf.reduce_mean(tf.cast(is_pasted, tf.float32))
    return tf.where(is_pasted, partner[0], image), blend(label, partner[1], share)
