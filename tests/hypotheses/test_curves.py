"""Plots and sensitivity ask a result's source, whatever its type."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import pymc_bftest as bft
from pymc_bftest.hypotheses.curves import Curves, curves_of


class Triangle:
    """A source of no class that the package knows."""

    slab_scale = ("the width", 2.0)

    def curves(self, result, idata):
        outline = np.array([-1.0, 0, 1]), np.array([0.0, 1, 0])
        return [Curves("x", (0, 0), outline, outline)]

    def with_slab_scale(self, scale):
        return replace(bft.ztest(scale, 1), log_bf=-np.log(scale))


def test_any_source_with_the_methods_is_served():
    result = replace(bft.ztest(1, 1), source=Triangle())
    drawn = bft.plot_null(result, backend="none").get_viz("prior", "null_0")
    assert drawn["y"].tolist() == [0, 1, 0]
    curve = bft.sensitivity(result, [1, 4])
    assert (curve.parameter, curve.reference, curve.bf.tolist()) == ("the width", 2, [1, 0.25])


def test_a_source_without_curves_is_refused():
    with pytest.raises(bft.InputError, match="use plot_compare"):
        bft.plot_null(replace(bft.ztest(1, 1), source=object()), backend="none")


def test_one_sided_curves_are_the_truncated_densities():
    [curves] = curves_of(bft.ztest(0.3, 0.5, alternative="greater"), None)
    mean, sd = 0.3 / 1.25, np.sqrt(0.25 / 1.25)
    truths = stats.halfnorm(), stats.truncnorm(-mean / sd, np.inf, mean, sd)
    for (x, density), truth in zip((curves.prior, curves.posterior), truths, strict=True):
        np.testing.assert_allclose(density[x != 0], truth.pdf(x[x != 0]), rtol=1e-6)
