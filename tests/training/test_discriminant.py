import numpy as np

import workbench as wb
from workbench.data.subsets import balanced_sample
from workbench.models.head import discriminant


def test_the_discriminant_looks_past_noise_that_the_features_share():
    random, labels = np.random.default_rng(0), np.arange(600, dtype=np.int32) % 2
    features = 30 * random.normal(size=(600, 1)) + random.normal(size=(600, 2)) + labels[:, None] * [12, 0]
    kernel, bias = discriminant(features, labels, 2)
    means = np.stack([features[labels == label].mean(axis=0) for label in (0, 1)])
    nearest = np.linalg.norm(features[:, None] - means, axis=2).argmin(axis=1)
    assert (nearest == labels).mean() < 0.7
    assert ((features @ kernel + bias).argmax(axis=1) == labels).mean() > 0.99


def test_the_discriminant_stays_finite_with_one_image_a_class_and_a_class_with_none():
    features = np.random.default_rng(0).normal(size=(2, 50))
    kernel, bias = discriminant(features, np.int32([0, 2]), 3)
    assert (features @ kernel + bias).argmax(axis=1).tolist() == [0, 2]
    assert np.isfinite(kernel).all() and np.isfinite(bias).all()


def test_a_sample_for_the_last_layer_has_all_of_the_rare_classes():
    data = wb.Arrays(np.zeros((53, 4, 4, 3), np.uint8), [0] * 50 + [1] * 2 + [3])
    assert balanced_sample(data, 6, seed=0).class_counts == {"0": 3, "1": 2, "3": 1}
    assert balanced_sample(data, 99, seed=0).indices.tolist() == list(range(53))
