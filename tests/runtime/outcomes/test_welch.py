from statistics import fmean, variance

import mpmath
import numpy as np
import pytest

from runtime.outcomes.welch import t_quantile, welch_interval


def tail_beyond(t, freedom):
    """Both tails of Student's t, from mpmath's incomplete beta function."""
    return float(mpmath.betainc(freedom / 2, 0.5, 0, freedom / (freedom + t * t), regularized=True))


@pytest.mark.parametrize("freedom", [1, 1.05, 1.5, 2, 3.7, 30, 98])
def test_the_quantile_leaves_five_per_cent_in_the_tails(freedom):
    assert tail_beyond(t_quantile(0.975, freedom), freedom) == pytest.approx(0.05, abs=1e-6)


def test_the_interval_is_welchs():
    sample, baseline = [0.61, 0.72, 0.55, 0.70], [0.50, 0.52, 0.49]
    parts = [variance(side) / len(side) for side in (sample, baseline)]
    freedom = sum(parts) ** 2 / (parts[0] ** 2 / 3 + parts[1] ** 2 / 2)
    low, high = welch_interval(sample, baseline)
    assert (low + high) / 2 == pytest.approx(fmean(sample) - fmean(baseline))
    assert tail_beyond((high - low) / 2 / sum(parts) ** 0.5, freedom) == pytest.approx(0.05, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("ratio", [1, 4])
def test_with_three_seeds_a_side_it_holds_the_truth_about_95_times_in_100(ratio):
    random = np.random.default_rng(0)
    intervals = [welch_interval(random.normal(1, ratio, 3), random.normal(0, 1, 3)) for _ in range(2000)]
    assert 0.93 < fmean(low <= 1 <= high for low, high in intervals) < 0.98


def test_runs_that_do_not_vary_give_no_interval():
    assert welch_interval([0.1] * 3, [0.7] * 3) is None
