import itertools

import numpy as np
import pytest
import torch

from missdiff import MissDiffError
from missdiff.masked.batches import Batches
from missdiff.masked.gaussian import FactorModel
from missdiff.masked.loss import AnyOrderObjective
from missdiff.missingness.propensity import select_forward
from missdiff.nn import training
from missdiff.nn.heads import cell_losses
from missdiff.nn.holdout import RowSplit
from missdiff.nn.layers import Trunk
from missdiff.nn.layout import Cells
from missdiff.nn.soap import Soap
from missdiff.nn.training import Monitor, Schedule, train


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def test_what_sits_in_a_gap_adds_nothing_to_the_loss_or_its_gradient(mixed):
    network, cells = mixed
    seen = torch.rand(cells.code.shape, generator=seeded()) < 0.6
    score_seen = seen[:, network.layout.score_owner]
    junk = Cells(cells.code * seen, cells.score.where(score_seen, 37.0), cells.width.where(score_seen, 5.0))

    def loss_and_gradient(cells):
        batches = Batches(network.layout, cells, seen, RowSplit(torch.ones(1, 40), seeded(), 6), refill=None)
        objective = AnyOrderObjective(batches, 64, [0, 1, 2, 3])
        network.zero_grad()
        objective.backpropagate(network, next(objective.begin_round(network, 1)))
        return objective.held_out_loss(network), [parameter.grad for parameter in network.parameters()]

    clean = loss_and_gradient(cells)
    assert all(gradient.abs().sum() > 0 for gradient in clean[1])
    torch.testing.assert_close(loss_and_gradient(junk), clean, atol=0, rtol=0)


def test_the_closed_form_gradient_is_that_of_the_loss(mixed):
    network, cells = mixed
    given = torch.rand(cells.code.shape, generator=seeded()) < 0.5
    weight, jitter = torch.rand(given.shape, generator=seeded(1)), torch.rand(1, 2, 40, generator=seeded(2)) - 0.5
    with torch.no_grad():
        network.bias[0, -1] = 9  # a scale past its limit
    loss = (cell_losses(network.layout, network(cells, given), cells, jitter) * weight).sum()
    expected = torch.autograd.grad(loss, list(network.parameters()))
    inputs, baseline = network.read(cells, given)
    network.readout.backpropagate(network.outputs(inputs), network.readout.targets(baseline, cells, jitter, weight))
    torch.testing.assert_close([parameter.grad for parameter in network.parameters()], expected, atol=1e-3, rtol=1e-4)


def test_the_trunk_and_its_gradients_are_those_of_plain_layers():
    trunk, hidden = Trunk(3, 8, 6, 2, seeded()), torch.randn(3, 8, 5, generator=seeded(1), requires_grad=True)
    plain = hidden.mT
    for gate, value, back in zip(*(stack.unbind(1) for stack in trunk.parameters()), strict=True):
        normed = torch.layer_norm(plain, [8])
        plain = plain + (torch.nn.functional.silu(normed @ gate) * (normed @ value)) @ back
    results, direction = [torch.layer_norm(plain, [8]).mT, trunk(hidden)], torch.randn(3, 8, 5, generator=seeded(2))
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(out, [hidden, *trunk.parameters()], direction) for out in results))


def test_the_linear_model_recovers_a_gaussian_whose_gaps_depend_on_the_values(gaussian):
    _, mean, covariance = gaussian
    score = torch.tensor(np.random.default_rng(0).multivariate_normal(mean, covariance, 20_000).T)[None]
    seen = torch.ones_like(score, dtype=torch.bool)
    seen[0, 1], seen[0, 2] = score[0, 0] < 0.5, torch.rand(20_000, generator=seeded()) < 0.6
    base = FactorModel(1, 3, 2)
    base.fit(score * seen, seen, torch.ones(1, 20_000), 60, seeded())
    np.testing.assert_allclose(base.mean.flatten(), mean, atol=0.03)
    np.testing.assert_allclose(
        base.loadings[0] @ base.loadings[0].T + base.noise.flatten().diag(), covariance, atol=0.04
    )


def test_gaps_get_their_true_predictor_and_no_other():
    generator = seeded()
    inputs = torch.randn(30, 8000, generator=generator)
    chance = torch.stack([(0.5 + 2 * inputs[7]).sigmoid(), torch.full((8000,), 0.7)])
    outcomes = torch.rand(2, 8000, generator=generator) < chance
    slopes, intercept, _ = select_forward(inputs, outcomes, torch.ones(2, 30, dtype=torch.bool))
    assert slopes.nonzero().tolist() == [[0, 7]]
    np.testing.assert_allclose([slopes[0, 7], *intercept.flatten()], [2, 0.5, np.log(7 / 3)], atol=0.12)


@pytest.mark.parametrize("longest_rotated_side", [0, 4, 8])
def test_the_optimizer_finds_each_member_s_least_squares_solution(longest_rotated_side):
    generator = seeded()
    inputs, targets = torch.randn(200, 8, generator=generator), torch.randn(2, 200, 4, generator=generator)
    weight = torch.zeros(2, 8, 4, requires_grad=True)
    optimizer = Soap([weight], 0, longest_rotated_side)
    for step in range(200):
        (inputs @ weight - targets).square().mean().backward()
        optimizer.step(0.02 * (1 - step / 200))
    torch.testing.assert_close(weight, torch.linalg.pinv(inputs) @ targets, atol=0.002, rtol=0)


class Pull:
    """Training pulls one weight from 0 to 1, and the held-out loss is least at `best`."""

    def __init__(self, best):
        self.best = best

    def renew_rows(self, network, index, steps):
        pass

    def begin_round(self, network, steps):
        return itertools.repeat([])

    def backpropagate(self, network, batch):
        (network.weight - 1).square().backward()

    def held_out_loss(self, network):
        return (network.weight - self.best).square()[0]


@pytest.fixture
def weight():
    network = torch.nn.Module()
    network.weight = torch.nn.Parameter(torch.zeros(1, 1))
    return network


def test_training_stops_on_the_held_out_loss_and_keeps_the_best_weights(weight):
    steps = train(weight, Pull(best=0.3), Schedule(1000, learning_rate=0.001, weight_decay=0), Monitor())
    assert steps < 1000
    assert weight.weight.item() == pytest.approx(0.3, abs=0.06)


def test_a_deadline_shortens_the_schedule_and_still_ends_it(weight, monkeypatch):
    clock, rates, step = itertools.count(), [], Soap.step
    monkeypatch.setattr(training, "time", type("Clock", (), {"perf_counter": staticmethod(lambda: next(clock))}))
    monkeypatch.setattr(Soap, "step", lambda self, rate: (rates.append(rate), step(self, rate)))
    steps = train(weight, Pull(best=1), Schedule(10_000, learning_rate=0.001, weight_decay=0), Monitor(deadline=400))
    assert 100 < steps < 400
    assert max(rates) == 0.001
    assert rates[-1] < 0.00005


def test_a_loss_that_is_not_finite_is_an_error(weight):
    with pytest.raises(MissDiffError, match="not finite"):
        train(weight, Pull(best=float("nan")), Schedule(20, learning_rate=0.001, weight_decay=0), Monitor())
