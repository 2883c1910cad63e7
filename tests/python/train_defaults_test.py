"""ps_train's defaults against a tuned linear model, on the smaller shapes of the benchmark."""

import pathlib

import emberps
import pytest
from defaults import SHAPES, ember_score, generate, linear_score

BIN = pathlib.Path(emberps.__file__).parents[2] / "bin"


@pytest.mark.parametrize("shape", [each for each in SHAPES if each.rows <= 10_000], ids=lambda each: each.name)
def test_the_defaults_are_not_behind_a_tuned_linear_model(shape):
    data = generate(shape, seed=1)
    ours, linear = ember_score(shape, data, BIN)[0], linear_score(shape, data)
    assert ours <= 1.05 * linear if shape.noise else ours >= linear - 0.003
