import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logsumexp, softmax

from econbayes.kernels.jit.simd import WIDTH, lanes
from econbayes.kernels.likelihoods import logit
from econbayes.models.lane_layout import pack_choices


def evaluate(panel, coef):
    return evaluate_blocks(panel, coef, logit.new_workspace(panel))


@numba.njit(error_model="numpy")
def evaluate_blocks(panel, coef, work):
    blocks, terms, _ = coef.shape
    value = np.empty((blocks, 1, WIDTH))
    gradient, rough = np.empty(coef.shape, np.float32), np.empty(coef.shape, np.float32)
    information = np.zeros((blocks, terms, terms, WIDTH))
    for block in range(blocks):
        logit.rough_gradient(panel, block, coef[block], work, rough[block])
        lanes(value)[block, 0] = logit.log_likelihood(panel, block, coef[block], work, gradient[block])
        logit.compute_information(panel, block, work, information[block])
    return value, gradient, rough, information


def both_ways(seed, n_units, most_tasks, n_terms, size, levels=1, n_long=0, on_sale=None):
    """The kernels' results and NumPy's, on a ragged panel that has tasks of one row too.

    The factor's levels are at random, or are the products of a shelf that are each `on_sale` with that chance.
    """
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, most_tasks + 1, n_units)
    counts[:n_long] = rng.integers(20, 90, len(counts[:n_long]))
    unit_of_task, dummies = np.repeat(np.arange(n_units), counts), np.eye(levels)[:, 1:]
    if on_sale:
        tasks = [rng.permutation(levels)[: 1 + rng.binomial(levels - 1, on_sale)] for _ in unit_of_task]
    else:
        tasks = [rng.integers(levels, size=rng.integers(1, 7)) for _ in unit_of_task]
    shown = np.vstack([dummies[task[1:]] - dummies[task[0]] for task in tasks])
    n_rejected = np.array([len(task) - 1 for task in tasks])
    differences = np.round(rng.normal(size=(len(shown), n_terms)) * 1024) / 1024  # exact in single precision
    own, transform = np.hstack([differences, shown]), np.eye(n_terms := n_terms + levels - 1)
    transform[n_terms - levels + 1 :, n_terms - levels + 1 :] -= 0.5 / levels
    differences, coef = own @ transform, rng.normal(0, size, (n_units, n_terms))
    value, gradient, information = np.zeros(n_units), np.zeros_like(coef), np.zeros((n_units, n_terms, n_terms))
    for unit, rows in zip(unit_of_task, np.split(differences, np.cumsum(n_rejected)[:-1]), strict=True):
        x = np.vstack([np.zeros(n_terms), rows])
        probability = softmax(x @ coef[unit])
        value[unit] -= logsumexp(x @ coef[unit])
        gradient[unit] -= probability @ x
        information[unit] += (x - probability @ x).T * probability @ (x - probability @ x)
    panel, lane_layout = pack_choices(own, transform, n_rejected, unit_of_task)
    ours = [result[lane_layout.block, ..., lane_layout.lane] for result in evaluate(panel, lane_layout.to_lanes(coef))]
    return ours, (value[:, None], gradient, gradient, np.tril(information))


@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(1, 9), st.integers(1, 7), st.sampled_from([1, 3, 20, 50]))
def test_likelihood_force_and_information_match_numpy(seed, n_units, most_tasks, n_terms, levels):
    for ours, exact, tolerance in zip(
        *both_ways(seed, n_units, most_tasks, n_terms, 1, levels), [1e-12, 1e-4, 2e-3, 1e-4], strict=True
    ):
        np.testing.assert_allclose(ours, exact, atol=tolerance, rtol=1e-13)


@given(
    st.integers(0, 10**6), st.integers(1, 35), st.integers(1, 4), st.sampled_from([1, 20, 50]), st.sampled_from([1, 40])
)
def test_the_same_holds_where_long_units_spill_into_other_lanes(seed, n_units, n_long, levels, size):
    ours, exact = both_ways(seed, n_units, 4, 2, size, levels, n_long)
    np.testing.assert_allclose(ours[0], exact[0], atol=1e-12, rtol=1e-12)
    for at, tolerance in {1: 1e-4, 2: 2e-3, 3: 1e-4}.items() if size == 1 else []:
        np.testing.assert_allclose(ours[at], exact[at], atol=tolerance, rtol=1e-5)


@given(st.integers(0, 10**6), st.sampled_from([2, 5, 20]), st.sampled_from([0.6, 0.97, 1]), st.integers(0, 2))
def test_the_same_holds_on_a_shelf(seed, products, on_sale, n_long):
    results = both_ways(seed, 35, 4, 2, 1, products, n_long, on_sale)
    for ours, exact, tolerance in zip(*results, [1e-12, 1e-4, 2e-3, 1e-4], strict=True):
        np.testing.assert_allclose(ours, exact, atol=tolerance, rtol=tolerance / 10)


def test_a_rough_gradient_is_right_where_the_first_product_is_hopeless():
    for seed in range(5):
        ours, exact = both_ways(seed, 20, 4, 2, 60, 5, on_sale=1)
        np.testing.assert_allclose(ours[2], exact[2], atol=2e-3)


def shelf_of(prices, chosen):
    """The panel of a price and each product's constant but the first, with ten tasks a unit."""
    n_tasks, products = prices.shape
    rows = np.dstack([prices, np.tile(np.eye(products)[:, 1:], (n_tasks, 1, 1))])
    differences = (rows - rows[np.arange(n_tasks), chosen][:, None])[np.arange(products) != chosen[:, None]]
    return pack_choices(differences, np.eye(products), np.full(n_tasks, products - 1), np.arange(n_tasks) // 10)


def test_a_shelf_is_packed_without_its_constants():
    rng = np.random.default_rng(0)
    panel, _ = shelf_of(rng.normal(size=(320, 9)), rng.integers(9, size=320))
    assert panel.codes.values.size == 0
    assert panel.numbers.values.size == 320 * 8


def test_a_huge_price_of_the_first_product_does_not_round_away_the_others():
    prices = np.column_stack([np.full(10, 1e9), np.full(10, 1.0), np.full(10, 1.25)])
    panel, lane_layout = shelf_of(prices, np.ones(10, int))
    value = evaluate(panel, lane_layout.to_lanes(np.array([[-2.0, 0, 0]])))[0][0, 0, 0]
    np.testing.assert_allclose(value, -10 * np.log1p(np.exp(-0.5)), rtol=1e-12)


def test_rounding_never_makes_an_absurd_coefficient_likelier_than_certainty():
    prices = np.random.default_rng(0).uniform(1, 2, (320, 3))
    panel, lane_layout = shelf_of(prices, prices.argmin(axis=1))
    assert (evaluate(panel, lane_layout.to_lanes(np.tile([-1e25 / 3, 0, 0], (32, 1))))[0] <= 0).all()


def test_one_very_long_unit_costs_only_its_own_rows():
    unit_of_task = np.repeat(np.arange(1000), [2000] + [10] * 999)
    n_rejected = np.full(len(unit_of_task), 4)
    panel, _ = pack_choices(np.ones((n_rejected.sum(), 1)), np.eye(1), n_rejected, unit_of_task)
    assert panel.slot_rows[-1] * WIDTH < 1.02 * n_rejected.sum()


def test_a_long_list_of_items_is_packed_without_its_zeros():
    shown = np.eye(200)[:, 1:][np.random.default_rng(0).integers(200, size=(320, 5))]
    differences = (shown[:, 1:] - shown[:, :1]).reshape(1280, 199)
    panel, _ = pack_choices(differences, np.eye(199) - 0.004, np.full(320, 4), np.arange(320) // 10)
    assert panel.numbers.values.size == 0
    assert len(panel.lookups.places) < 1.02 * 1280
    assert panel.codes.values.size == 0
    assert len(panel.to_terms.values) == 2 * 199


def test_the_same_holds_where_a_row_has_several_rare_dummies():
    rng = np.random.default_rng(0)
    differences = rng.choice([-1.0, 0, 1], (600, 90), p=[0.01, 0.97, 0.02])
    panel, lane_layout = pack_choices(differences, np.eye(90), np.ones(600, int), np.arange(600) // 20)
    assert len(panel.lookups.places) > 600
    coef = rng.normal(size=(30, 90))
    value, gradient = (lane_layout.from_lanes(part) for part in evaluate(panel, lane_layout.to_lanes(coef))[:2])
    rows = differences.reshape(30, 20, 90)
    np.testing.assert_allclose(value[:, 0], -np.logaddexp(0, utility := (rows @ coef[..., None])[..., 0]).sum(axis=1))
    np.testing.assert_allclose(gradient, -(expit(utility)[..., None] * rows).sum(axis=1), atol=1e-4)


def test_huge_utilities_and_thousands_of_tasks_neither_overflow_nor_underflow():
    for most_tasks, size in (5, 30), (5, 1e4), (3000, 3):
        ours, exact = both_ways(0, 4, most_tasks, 3, size)
        np.testing.assert_allclose(ours[0], exact[0], rtol=1e-12, atol=1e-12)
        assert all(np.isfinite(result).all() for result in ours)


def test_a_coefficient_that_is_not_a_number_is_never_likely():
    panel, lane_layout = pack_choices(np.ones((2, 1)), np.eye(1), np.array([1, 1]), np.array([0, 1]))
    value = evaluate(panel, lane_layout.to_lanes(np.array([[np.nan], [np.inf]])))[0][0, 0, :2]
    assert not (value > -600).any()
