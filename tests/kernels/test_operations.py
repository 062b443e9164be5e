"""Each shard operation computes what a few lines of NumPy say. Add an executor to `executor` to hold it to them."""

import operator
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from scipy import linalg, special, stats

import econbayes as eb
from econbayes.data.io import parquet
from econbayes.inference.executors.dask import DaskExecutor
from econbayes.inference.executors.threads import ThreadExecutor
from econbayes.inference.sampler import Start, run_sweeps
from econbayes.kernels.hierarchical import normal_moves, recording, shifting, unit_moves, units
from econbayes.kernels.hierarchical.common import unit_shifts
from econbayes.kernels.hierarchical.operations import OPERATIONS
from econbayes.kernels.hierarchical.wide import stretch, unit_leaps
from econbayes.kernels.jit.simd import WIDTH
from econbayes.kernels.math.random import draw_gamma, fill_normal, fill_uniform
from econbayes.models.hierarchical.shards import HeldShard, Request
from econbayes.models.population import hierarchy, hyperprior

import support

STATEMENTS = {}
CHOICES = support.panel(units=40, tasks=(3, 6), alternatives=3)
ROWS = support.table(rows=320).assign(age=lambda frame: frame["id"] % 7).drop(index=range(0, 100, 9))
SINGLE = {"rtol": 2e-3, "atol": 2e-3}  # for what passes through single precision


def statement(*operations):
    return lambda test: STATEMENTS.update(dict.fromkeys(operations, test)) or test


@numba.njit
def random_lanes(stream, n_normals, n_uniforms):
    normals, uniforms = np.zeros((n_normals, WIDTH)), np.zeros((n_uniforms, WIDTH))
    if n_normals:
        fill_normal(stream, normals)
    fill_uniform(stream, uniforms)
    return np.vstack((normals, uniforms))


@numba.njit
def random_gammas(stream, shapes):
    return np.array([draw_gamma(stream, shape) for shape in shapes])


@pytest.fixture(scope="module", params=["threads", "dask"])
def executor(request):
    """Makes executors."""
    if request.param == "threads":
        yield lambda: ThreadExecutor(1)
    else:
        from distributed import Client

        with Client(n_workers=1, threads_per_worker=1, processes=False, dashboard_address=None) as client:
            yield lambda: DaskExecutor(client)


class Bench:
    """A mixture with a covariate and a common term, on two shards, after some sweeps. Its arrays are by unit."""

    def __init__(self, model, executor, frame, matrix):
        self.model, self.executor, self.matrix, self.unit = model, executor, matrix, frame["id"].to_numpy()
        executor.make_room(0, 2)
        (self.chain,) = model.start_chains(Start([np.random.SeedSequence(1)], 20, executor))
        run_sweeps(self.chain, 20)
        self.population, self.coordinates = self.chain._population, self.chain._coordinates
        self.size, self.regressors = self.coordinates.size, self.coordinates.regressors
        first, second = executor.call(operator.attrgetter("lane_layout"))
        self.block, self.lane = np.r_[first.block, first.n_blocks + second.block], np.r_[first.lane, second.lane]
        self.before = self.state()

    def state(self):
        by_block = self.chain.state()
        names = [
            name for name in by_block if name.startswith(("unit", "likelihood", "tuning")) and "stream" not in name
        ]
        by_unit = {name.split("_")[1]: by_block[name][self.block, ..., self.lane].astype(float) for name in names}
        return SimpleNamespace(**by_unit, by_block=by_block, streams=by_block["unit_streams"].copy())

    def perform(self, operation, *arguments):
        answers = [answer for (answer,) in self.executor.call(HeldShard.perform, 0, [Request(operation, arguments)])]
        return None if answers[0] is None else sum(answers)

    def random(self, n_normals, n_uniforms):
        """What each unit's lane of its block's stream gives next: (draw, unit)."""
        drawn = np.array([random_lanes(stream, n_normals, n_uniforms) for stream in self.before.streams.copy()])
        return drawn[self.block, :, self.lane].T

    def user_coef(self, coef):
        return self.model.hierarchy.population.natural(
            self.coordinates.mapping.origin + coef @ self.coordinates.to_terms
        )

    def index(self, coef):
        return (self.matrix * self.user_coef(coef)[self.unit]).sum(axis=1)

    def log_likelihood(self, coef):
        logs = special.log_softmax(self.index(coef).reshape(-1, 3), axis=1).ravel()
        return np.bincount(self.unit, logs * CHOICES["chosen"])

    def means(self):
        """(component, unit, varying term)."""
        return self.population.mean[:, None] + (self.regressors @ self.population.shared)[:, : self.size]

    def of_own_component(self, values):
        return values[self.before.label.astype(int), np.arange(len(self.block))]

    def by_component(self, values):
        return np.array([values[self.before.label == c].sum(axis=0) for c in range(2)])


def derivative(function, coef):
    """By each term, on a new last axis."""
    return np.stack([(function(coef + h) - function(coef - h)) / 2e-5 for h in 1e-5 * np.eye(coef.shape[1])], axis=-1)


def times(matrices, vectors):
    return (matrices @ vectors[..., None])[..., 0]


def logit_bench(executor, monkeypatch, components):
    monkeypatch.setattr(parquet, "_MOST_UNITS_AT_ONCE", 20)
    options = {"common": "brand", "signs": {"price": "-"}}
    model = eb.HierarchicalLogit("x + price + brand", support.choices(CHOICES), components, "income", **options)
    matrix = np.column_stack([CHOICES["x"], CHOICES["price"], CHOICES["brand"] == "b", CHOICES["brand"] == "c"])
    yield (bench := Bench(model, executor(), CHOICES, matrix))
    bench.executor.close()


@pytest.fixture
def logit(executor, monkeypatch):
    yield from logit_bench(executor, monkeypatch, 2)


@pytest.fixture
def wide(executor, monkeypatch):
    monkeypatch.setattr(hierarchy, "_MANY_TERMS", 2)
    monkeypatch.setattr(hierarchy, "_MOST_OUTCOMES_A_TERM", 9)
    yield from logit_bench(executor, monkeypatch, 1)


@pytest.fixture
def factored(executor, monkeypatch):
    for name, value in ("_MANY_TERMS", 2), ("_TERMS_FOR_FACTORS", 2), ("_MOST_OUTCOMES_A_TERM", 9):
        monkeypatch.setattr(hierarchy, name, value)
    monkeypatch.setattr(hyperprior, "FEWEST_TERMS", 1)
    yield from logit_bench(executor, monkeypatch, 1)


@pytest.fixture
def regression(executor, monkeypatch):
    monkeypatch.setattr(parquet, "_MOST_UNITS_AT_ONCE", 20)
    model = eb.HierarchicalRegression("y ~ x + z", ROWS, "id", 2, "age", common="z", variances="unit")
    bench = Bench(model, executor(), ROWS, np.column_stack([np.ones(len(ROWS)), ROWS["x"], ROWS["z"]]))
    bench.squares = lambda coef: np.bincount(bench.unit, (ROWS["y"] - bench.index(coef)) ** 2) / model._outcome_unit**2
    yield bench
    bench.executor.close()


def test_every_operation_has_a_statement():
    assert set(STATEMENTS) == set(OPERATIONS.values())


def test_an_unknown_operation_raises(logit):
    with pytest.raises(Exception, match="is no operation"):
        logit.perform(unit_moves.evaluate_units)


@statement(unit_moves.evaluate_stale_units)
def test_units_that_were_placed_are_evaluated(logit):
    logit.chain.place(logit.chain.parameters() | {"unit_coef": logit.before.coef @ logit.coordinates.to_terms / 2})
    logit.perform(unit_moves.evaluate_stale_units)
    after = logit.state()
    np.testing.assert_allclose(after.value, logit.log_likelihood(after.coef), rtol=1e-5)
    np.testing.assert_allclose(after.force, derivative(logit.log_likelihood, after.coef), **SINGLE)


@statement(unit_moves.average_approximation)
def test_the_approximation_moves_towards_the_taylor_expansion(logit):
    before = logit.before
    logit.perform(unit_moves.average_approximation, 0.25)
    columns = derivative(logit.index, before.coef).reshape(-1, 3, 4)
    chances = special.softmax(logit.index(before.coef).reshape(-1, 3), axis=1)[..., None]
    columns -= (chances * columns).sum(axis=1, keepdims=True)
    information = np.zeros((40, 4, 4))
    np.add.at(information, logit.unit[::3], (chances * columns).mT @ columns)
    after, slope = logit.state(), before.force + times(information, before.coef)
    np.testing.assert_allclose(after.information, 0.75 * before.information + 0.25 * information, **SINGLE)
    np.testing.assert_allclose(after.slope, 0.75 * before.slope + 0.25 * slope, **SINGLE)


@statement(units.sum_moments)
def test_moments_are_summed_by_component(logit):
    stacked = np.column_stack([logit.before.coef[:, : logit.size], logit.regressors])
    expected = logit.by_component(stacked[:, :, None] * stacked[:, None])
    np.testing.assert_allclose(logit.perform(units.sum_moments, logit.population), expected, atol=1e-9)


@statement(shifting.sum_information)
def test_information_is_summed_by_component_or_over_all(logit):
    expected = logit.by_component(logit.before.information)
    np.testing.assert_allclose(logit.perform(shifting.sum_information, 2), expected, **SINGLE)
    np.testing.assert_allclose(logit.perform(shifting.sum_information, 1)[0], expected.sum(axis=0), **SINGLE)


@statement(units.draw_labels)
def test_labels_are_drawn_by_the_components_densities(logit):
    gaps, population = logit.before.coef[:, : logit.size] - logit.means(), logit.population
    normals = [stats.multivariate_normal(cov=np.linalg.inv(precision)) for precision in population.precision]
    logs = np.log(population.weights)[:, None] + [normal.logpdf(gap) for normal, gap in zip(normals, gaps, strict=True)]
    constant = 40 * logit.size / 2 * np.log(2 * np.pi)
    assert logit.perform(units.draw_labels, population) == pytest.approx(
        special.logsumexp(logs, axis=0).sum() + constant
    )
    np.testing.assert_array_equal(logit.state().label, special.softmax(logs, axis=0)[0] < logit.random(0, 1)[0])


@statement(unit_moves.move_units)
@pytest.mark.parametrize("kind", ["logit", "wide"])
def test_each_unit_takes_a_hamiltonian_step(kind, executor, request):
    logit = request.getfixturevalue(kind)
    shared, turn = (np.eye(4)[None] + 0.3, np.pi / 2) if kind == "wide" else (np.zeros((1, 0, 0)), 2.2)
    before, size, mean = logit.before, logit.size, logit.of_own_component(logit.means())
    precision = logit.population.precision[before.label.astype(int)]
    inverse_root = np.linalg.inv(
        np.linalg.cholesky(precision + (shared if shared.size else before.information)[:, :size, :size])
    )
    *momentum, jitter, uniform = logit.random(size, 2)
    count = np.clip(turn / before.by_block["tuning_step"].mean(axis=1) + 0.5, 1, 8).astype(int)[logit.block]
    step = np.minimum(before.step, 1.1 * turn / count) * (0.8 + 0.4 * jitter)

    def log_density(coef):
        return logit.log_likelihood(coef) - ((gap := coef[:, :size] - mean) * times(precision, gap)).sum(axis=1) / 2

    coef, momentum = before.coef.copy(), np.transpose(momentum)
    log_ratio = (momentum**2).sum(axis=1) / 2 - log_density(coef)
    for leapfrog in range(count.max()):
        angle = (step * (leapfrog < count))[:, None]
        momentum += np.tan(angle / 2) * times(inverse_root, derivative(log_density, coef)[:, :size])
        coef[:, :size] += np.sin(angle) * times(inverse_root.mT, momentum)
        momentum += np.tan(angle / 2) * times(inverse_root, derivative(log_density, coef)[:, :size])
    chance = np.exp(np.minimum(log_ratio + log_density(coef) - (momentum**2).sum(axis=1) / 2, 0))
    assert logit.perform(unit_moves.move_units, logit.population, shared, 0.1) == pytest.approx(chance.sum(), rel=1e-3)
    after = logit.state()
    np.testing.assert_allclose(after.coef, np.where((uniform < chance)[:, None], coef, before.coef), **SINGLE)
    np.testing.assert_allclose(after.value, logit.log_likelihood(after.coef), rtol=1e-5)
    np.testing.assert_allclose(after.step, np.minimum(before.step * np.exp(0.1 * (chance - 0.8)), 0.8), **SINGLE)


@statement(unit_moves.jump_units)
@pytest.mark.parametrize("afresh", [False, True])
def test_each_unit_proposes_a_component_with_its_coefficients(logit, afresh):
    before, size, means, precision = logit.before, logit.size, logit.means(), logit.population.precision[:, None]
    information = before.information[:, :size, :size]
    slope = before.slope[:, :size] - times(before.information[:, :size, size:], before.coef[:, size:])
    roots, linear = np.linalg.cholesky(information + precision), slope + times(precision, means)
    centres = times(np.linalg.inv(roots), linear)
    logs = np.log(logit.population.weights)[:, None] + np.linalg.slogdet(precision)[1] / 2 - np.linalg.slogdet(roots)[1]
    logs += (centres**2 - means * times(precision, means)).sum(axis=-1) / 2
    *normals, pick, uniform = logit.random(size * afresh, 2)
    residual = (
        np.transpose(normals) if afresh else logit.of_own_component(times(roots.mT, before.coef[:, :size]) - centres)
    )
    label, coef = 1 * (special.softmax(logs, axis=0)[0] < pick), before.coef.copy()
    coef[:, :size] = times(np.linalg.inv(roots.mT), centres + residual)[label, np.arange(40)]

    def error(coef):
        return logit.log_likelihood(coef) - (coef * (before.slope - times(before.information, coef) / 2)).sum(axis=1)

    accepted = uniform < np.exp(error(coef) - error(before.coef))
    assert logit.perform(unit_moves.jump_units, logit.population, afresh) == (accepted & (label != before.label)).sum()
    np.testing.assert_allclose(logit.state().coef, np.where(accepted[:, None], coef, before.coef), **SINGLE)


@statement(shifting.hold_deviations, shifting.shift_units, shifting.commit_trial)
@pytest.mark.parametrize("by_deviations", [True, False])
def test_units_shift_along_and_stay_where_their_group_is_accepted(logit, by_deviations):
    before, size, label = logit.before, logit.size, logit.before.label.astype(int)
    summed = logit.perform(shifting.hold_deviations, logit.population)
    np.testing.assert_allclose(summed, logit.by_component(before.information), **SINGLE)
    gaps = before.coef[:, :size] - logit.of_own_component(logit.means())
    deviations = times(np.linalg.cholesky(logit.population.precision).mT[label], gaps)
    features = np.column_stack([deviations, np.ones(40)]) if by_deviations else logit.regressors
    shift = np.random.default_rng(0).normal(0, 0.1, (2, features.shape[1], size if by_deviations else 4))
    moved, width = before.coef.copy(), shift.shape[2]
    moved[:, :width] += times(shift[label].mT, features)
    for stage, coef in (shifting.START, before.coef), (shifting.UNDER_WAY, moved), (shifting.END, moved):
        sums = logit.perform(shifting.shift_units, shift * (stage != shifting.START), by_deviations, stage)
        gradient = derivative(logit.log_likelihood, coef)[:, None, :width]
        np.testing.assert_allclose(sums[:, :-1], logit.by_component(features[..., None] * gradient), **SINGLE)
    np.testing.assert_allclose(
        sums[:, -1, 0], logit.by_component(logit.log_likelihood(moved) - before.value), atol=1e-4
    )
    logit.perform(shifting.commit_trial, np.array([[[0.0]], [[1.0]]]))
    after = logit.state()
    np.testing.assert_allclose(after.coef, np.where(label[:, None] == 1, moved, before.coef), atol=1e-9)
    np.testing.assert_allclose(after.value, logit.log_likelihood(after.coef), rtol=1e-5)


@statement(unit_moves.sum_score_products)
def test_the_products_of_the_units_gradients_are_summed(wide):
    gradient = derivative(wide.log_likelihood, wide.before.coef)
    np.testing.assert_allclose(wide.perform(unit_moves.sum_score_products)[0], gradient.T @ gradient, **SINGLE)


@statement(unit_leaps.release_units, unit_leaps.leap_units)
@pytest.mark.parametrize("kind", ["wide", "factored"])
def test_units_leap_with_their_population(kind, executor, request):
    wide, rng = request.getfixturevalue(kind), np.random.default_rng(0)
    before, population, size, n_own = wide.before, wide.population, wide.size, len(wide.population.factors[1:])
    assert n_own == size * (kind == "factored")
    own, dense = np.diag([0.4, 0.6])[:n_own], rng.normal(0, 0.1, (size, size)) + 0.5 * np.eye(size)
    speed, lightness = rng.uniform(0.6, 1, n_own + size), np.r_[[1.3, 0.8][:n_own], np.ones(size)]
    root = np.vstack([own, dense])
    to_standard = np.vstack([np.linalg.pinv(root), linalg.null_space(root.T).T])
    rows = np.pad(np.vstack([root, population.mean, population.shared[1:, :size]]), [(0, 0), (0, 2)])
    rows[len(root), size:] = population.shared[0, size:]
    noise, momentum = np.split(wide.random(2 * n_own + size, 0).T, [n_own], axis=1)
    z, angle = (
        np.hstack([before.coef[:, :size] - wide.means()[0], noise]) @ to_standard,
        (0.3 * before.step / 0.8)[:, None],
    )
    wide.perform(unit_leaps.release_units, population, to_standard[None])
    for stage in shifting.START, shifting.UNDER_WAY, shifting.END:
        if stage != shifting.START:
            z = z + np.sin(angle) * speed * lightness * momentum
            rows += rng.normal(0, 0.02, rows.shape) * np.vstack([np.eye(n_own, 4), np.ones((size + 2, 4))])
        features = np.hstack([z, wide.regressors])
        gradient, started = derivative(wide.log_likelihood, coef := features @ rows), momentum
        share = 2 if stage == shifting.UNDER_WAY else 1
        momentum = momentum + share * np.tan(angle / 2) * speed * (gradient @ rows[: len(root)].T - z)
        extra = np.diag(rows[:n_own]), speed[:n_own], lightness[:n_own], speed[n_own:]
        loadings = np.vstack([rows[n_own:], *(np.pad(row, (0, 4 - len(row))) for row in extra)])
        (sums,) = wide.perform(unit_leaps.leap_units, loadings[None], 0.3, stage)
        np.testing.assert_allclose(sums[: -len(extra)], (features.T @ gradient)[n_own:], **SINGLE)
        np.testing.assert_allclose(sums[unit_leaps.OWN, :n_own], np.diag(z.T @ gradient)[:n_own], **SINGLE)
        np.testing.assert_allclose(sums[unit_leaps.OWN_SQUARES, :n_own], (momentum**2).sum(axis=0)[:n_own], **SINGLE)
        if stage != shifting.UNDER_WAY:
            squares = (z**2 + (started if stage == shifting.START else momentum) ** 2).sum()
            assert sums[-1, 0] == pytest.approx(wide.log_likelihood(coef).sum() - squares / 2, abs=2e-3)
    wide.perform(shifting.commit_trial, np.ones((1, 1, 1)))
    np.testing.assert_allclose(wide.state().coef, coef, **SINGLE)


@statement(stretch.stretch_units)
@pytest.mark.parametrize("logs", [(0.0, 0.0), (0.2, -0.1)])
def test_units_are_stretched_with_their_means_and_their_deviations(wide, logs):
    means = np.hstack([wide.means()[0], wide.before.coef[:, wide.size :]])

    def stretched(logs):
        return np.exp(logs[:, :1]) * means + np.exp(logs[:, 1:]) * (wide.before.coef - means)

    scores = derivative(lambda at: wide.log_likelihood(stretched(at)), logs := np.tile(logs, (40, 1)))
    expected = np.tril((scores := np.column_stack([scores, np.ones(40)])).T @ scores)
    expected[2, 2] = wide.log_likelihood(stretched(logs)).sum()
    np.testing.assert_allclose(wide.perform(stretch.stretch_units, wide.population, *logs[0])[0], expected, **SINGLE)
    if logs.any():
        wide.perform(shifting.commit_trial, np.ones((1, 1, 1)))
    np.testing.assert_allclose(wide.state().coef, stretched(logs), atol=1e-9)


def recorded(bench, operation):
    bench.executor.call(HeldShard.open_record, 0, 1)
    bench.perform(operation, 0)
    draws = np.concatenate(bench.executor.call(HeldShard.take_record, 0, np.float64), axis=1)[0]
    np.testing.assert_allclose(bench.state().sums - bench.before.sums, np.stack([draws, draws**2], axis=1), atol=1e-9)
    return draws


@statement(recording.record_units)
def test_units_are_recorded_in_the_users_units(logit):
    np.testing.assert_allclose(recorded(logit, recording.record_units), logit.user_coef(logit.before.coef))


@statement(normal_moves.record_sigmas)
def test_sigmas_are_recorded_in_the_users_units(regression):
    expected = regression.model._outcome_unit / np.sqrt(regression.before.precision)
    np.testing.assert_allclose(recorded(regression, normal_moves.record_sigmas)[:, -1], expected)


def assert_normal_likelihood(bench):
    after = bench.state()
    np.testing.assert_allclose(after.value, -bench.squares(after.coef) * after.precision / 2, rtol=1e-8)
    gradient = -derivative(bench.squares, after.coef) * after.precision[:, None] / 2
    np.testing.assert_allclose(after.slope - times(after.information, after.coef), gradient, atol=1e-5)


@statement(normal_moves.refresh_stale_likelihood)
def test_a_regressions_units_that_were_placed_are_evaluated(regression):
    placed = regression.chain.parameters()
    regression.chain.place(placed | {"unit_sigma": 2 * placed["unit_sigma"], "unit_coef": placed["unit_coef"] + 1})
    regression.perform(normal_moves.refresh_stale_likelihood)
    assert_normal_likelihood(regression)


@statement(normal_moves.sum_squares, normal_moves.sum_log_squares)
def test_residual_squares_are_summed(regression):
    squares = regression.squares(regression.before.coef)
    assert regression.perform(normal_moves.sum_squares) == pytest.approx(squares.sum())
    expected = (3 + np.bincount(regression.unit)) @ np.log1p(squares / 2)
    assert regression.perform(normal_moves.sum_log_squares, 3.0, 2.0) == pytest.approx(expected)


@statement(normal_moves.draw_variances)
def test_variances_come_from_their_inverse_gamma_conditionals(regression):
    shapes, streams = (3 + np.bincount(regression.unit)) / 2, regression.before.streams.copy()
    gammas = np.hstack([random_gammas(stream, shapes[regression.block == b]) for b, stream in enumerate(streams)])
    expected = 2 * gammas / (regression.squares(regression.before.coef) + 2)
    assert regression.perform(normal_moves.draw_variances, 3.0, 2.0) == pytest.approx(expected.sum())
    np.testing.assert_allclose(regression.state().precision, expected)
    assert_normal_likelihood(regression)


@statement(normal_moves.sum_marginal_evidence)
def test_the_evidence_on_a_shift_integrates_the_units_out(regression):
    before, size = regression.before, regression.size
    mean = np.column_stack([regression.of_own_component(regression.means()), before.coef[:, size:]])
    both = np.concatenate([before.information, (before.slope - times(before.information, mean))[:, None]], axis=1)
    precision = regression.population.precision[before.label.astype(int)] + before.information[:, :size, :size]
    expected = (both - both[..., :size] @ np.linalg.solve(precision, before.information[:, :size])).sum(axis=0)
    np.testing.assert_allclose(
        regression.perform(normal_moves.sum_marginal_evidence, regression.population)[0], expected
    )


@statement(normal_moves.set_common)
def test_common_coefficients_reach_every_unit(regression):
    regression.population.shared[0, -1] = 0.7
    regression.perform(normal_moves.set_common, regression.population)
    np.testing.assert_array_equal(
        regression.state().coef, np.column_stack([regression.before.coef[:, :-1], [0.7] * 40])
    )
    assert_normal_likelihood(regression)


class OrderedBench(Bench):
    """An ordered probit with a varying intercept and slope, a common term and a covariate."""

    frame = ROWS.assign(grade=np.digitize(ROWS["y"], [47, 49, 52]))

    def __init__(self, executor):
        model = eb.OrderedProbit("grade ~ z + (1 + x | id)", self.frame, components=2, covariates="age")
        super().__init__(model, executor, self.frame, model._matrix @ model.hierarchy.standard_columns()[0])
        cutpoints = self.chain.parameters()["cutpoints"]
        self.point = np.r_[0, 0, self.population.shared[0, 2], cutpoints]
        self.precision = self.population.precision[self.before.label.astype(int)]

    def by_unit(self, coef, point):
        """The log likelihood, where `point` has a row for each unit, whose varying terms add to its `coef`."""
        full = (point[:, :3] + np.pad(coef, [(0, 0), (0, 1)]))[self.unit]
        edges = np.pad(point[self.unit, 3:], [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
        ends = np.take_along_axis(edges, self.frame["grade"].to_numpy()[:, None] + [0, 1], axis=1)
        return np.bincount(
            self.unit, np.log(np.diff(special.ndtr(ends - (self.matrix * full).sum(axis=1)[:, None]))[:, 0])
        )


@pytest.fixture
def ordered(executor, monkeypatch):
    monkeypatch.setattr(parquet, "_MOST_UNITS_AT_ONCE", 20)
    yield (bench := OrderedBench(executor()))
    bench.executor.close()


@statement(unit_shifts.set_point)
def test_a_new_point_reaches_every_row_and_the_record(ordered):
    point = ordered.point + np.array([0, 0, 0.3, 0, 0.1, 0.2])
    ordered.chain.place(ordered.chain.parameters())
    ordered.perform(unit_shifts.set_point, np.array([[point, [5, 7, 0, 0, 0, 0]]]))
    ordered.perform(unit_moves.evaluate_stale_units)
    expected = ordered.by_unit(ordered.before.coef, np.tile(point, (40, 1)))
    np.testing.assert_allclose(ordered.state().value, expected, rtol=1e-5)
    to_user = ordered.coordinates.unit_mapping.terms
    np.testing.assert_allclose(
        recorded(ordered, recording.record_units), ordered.before.coef @ to_user + [5, 7], atol=1e-9
    )


@statement(unit_shifts.average_cross_information, unit_shifts.sum_absorbed_information)
def test_the_information_on_the_point_is_summed_with_what_the_units_absorb(ordered):
    before, points = ordered.before, np.tile(ordered.point, (40, 1))
    information = -derivative(lambda at: derivative(lambda again: ordered.by_unit(before.coef, again), at), points)
    (summed,) = ordered.perform(unit_shifts.average_cross_information, 0.25, False)
    np.testing.assert_allclose(summed, information.sum(axis=0), rtol=5e-3, atol=0.02)
    cross = ordered.state().cross
    np.testing.assert_allclose(cross, 0.75 * before.cross + 0.25 * information[:, :2], **SINGLE)
    absorbed = (cross.mT @ np.linalg.solve(cross[..., :2] + ordered.precision, cross)).sum(axis=0)
    np.testing.assert_allclose(ordered.perform(unit_shifts.sum_absorbed_information, ordered.population)[0], absorbed)


@statement(unit_shifts.shift_common)
def test_units_follow_a_change_of_the_point_as_far_as_their_data_allow(ordered):
    before, change = ordered.before, np.random.default_rng(0).normal(0, 0.05, (2, 6))
    change[1, 2:], gaps = 0, before.coef - ordered.of_own_component(ordered.means())

    def moved(change):
        by_unit = ordered.regressors @ change
        pull = times(np.linalg.solve(before.cross[..., :2] + ordered.precision, before.cross), by_unit)
        return before.coef + by_unit[:, :2] - pull, gaps - pull

    def log_density(flat):
        coef, gap = moved(change := flat.reshape(2, 6))
        points = np.tile(ordered.point + change[0] * (np.arange(6) > 1), (40, 1))
        return (ordered.by_unit(coef, points) - (gap * times(ordered.precision, gap)).sum(axis=1) / 2).sum()

    given = np.vstack([change, ordered.point + change[0]])[None]
    gradient = derivative(log_density, change.reshape(1, -1)).reshape(2, 6)
    for stage in shifting.UNDER_WAY, shifting.END:
        (sums,) = ordered.perform(unit_shifts.shift_common, ordered.population, given, stage)
        np.testing.assert_allclose([*sums[0], *sums[1, :2]], [*gradient[0], *gradient[1, :2]], rtol=5e-3, atol=0.01)
    assert sums[2, 0] == pytest.approx(log_density(change), rel=1e-6)
    ordered.perform(shifting.commit_trial, np.ones((1, 1, 1)))
    np.testing.assert_allclose(ordered.state().coef, moved(change)[0], atol=1e-9)
