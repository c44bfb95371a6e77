import pytest
import torch

from missdiff.nn.holdout import RowSplit
from missdiff.nn.layout import Cells, Slot, TensorLayout
from missdiff.score.loss import WEIGHTINGS, NoiseLevels, NoisyBatch, ScoreObjective, masked_loss
from missdiff.score.network import ScoreNetwork
from missdiff.score.sde import KERNELS, LEAST_NOISE
from missdiff.score.space import HOT, OFFSET, Space

CPU = torch.device("cpu")
ROWS = 300


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def random_cells(seed):
    """A number, and a category of three levels."""
    generator = seeded(seed)
    code = torch.randint(3, (1, 2, ROWS), generator=generator) * torch.tensor([[0], [1]])
    return Cells(code, torch.randn(1, 1, ROWS, generator=generator), torch.zeros(1, 1, ROWS))


@pytest.fixture
def seen():
    return torch.rand(2, ROWS, generator=seeded(9)) < 0.6


def space_of(cells, seen):
    slots = [Slot(torch.ones(1), torch.zeros(1, 1), True), Slot(torch.ones(3) / 3, torch.zeros(3, 0), False)]
    space = Space(TensorLayout(slots, CPU))
    space.calibrate(cells, seen)
    return space


def test_a_missing_number_is_zero_and_a_missing_category_the_extra_level(seen):
    cells = random_cells(0)
    x = space_of(cells, seen).embed(cells, seen, seeded())
    assert torch.equal(x[0] == 0, ~seen[0])
    assert torch.equal(x[1:], torch.tensor([HOT, HOT, HOT, OFFSET]).diag()[cells.code[0, 1].where(seen[1], 3)].T)


def test_whatever_sits_in_a_missing_cell_changes_neither_loss_nor_gradient(seen):
    def loss_and_gradient(cells):
        space, times = space_of(cells, seen), NoiseLevels(KERNELS["vp"], WEIGHTINGS["plain"], CPU)
        network = ScoreNetwork(space, 8, 1, seeded())
        objective = ScoreObjective(space, cells, seen, times, RowSplit(torch.ones(1, ROWS), seeded(), ROWS // 6), 64)
        loss = objective.loss(network, next(objective.begin_round(network, 1)))
        return torch.cat([loss, torch.autograd.grad(loss, network.output_weight)[0].flatten()])

    cells, other = random_cells(0), random_cells(1)
    junk = cells._replace(code=cells.code.where(seen, other.code), score=cells.score.where(seen[0], 1e3 * other.score))
    assert torch.equal(loss_and_gradient(cells), loss_and_gradient(junk))
    assert not torch.equal(loss_and_gradient(cells), loss_and_gradient(other))


def test_only_observed_cells_are_scored(seen):
    cells = random_cells(0)
    space = space_of(cells, seen)
    clean, mask = space.embed(cells, seen, seeded()), space.mask(seen)
    batch = NoisyBatch(clean, mask, clean, torch.ones(ROWS), torch.ones(ROWS))
    assert masked_loss(clean + 100 * ~mask, batch) == 0
    # An error of 1 everywhere costs 1 for an observed number, and 4 for an observed category's block.
    assert masked_loss(clean + 1, batch) == pytest.approx(float((seen[0] + 4 * seen[1]).float().mean()))


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_the_drawn_times_and_their_weights_give_the_loss_of_a_uniform_time(kernel, weighting):
    """Two errors in D, felt at different noises, must weigh against each other as in E λ(t) ‖s − ∇ log p‖²."""

    def errors(noise):
        return torch.stack([torch.exp(-(noise / peak).log().square() * 2) for peak in (0.4, 1.5)])

    t = torch.linspace(float(kernel.time_at(torch.tensor(LEAST_NOISE))), 1, 10_000)
    alpha, sigma = kernel.alpha(t), kernel.sigma(t)
    weight = {"plain": sigma**2, "likelihood": kernel.g_squared(t)}[weighting]
    wanted = errors(sigma / alpha) @ (weight * (alpha / sigma**2) ** 2)
    noise, weight = NoiseLevels(kernel, WEIGHTINGS[weighting], CPU).draw(100_000, seeded())
    found = errors(noise) @ weight
    assert float(found[0] / found[1]) == pytest.approx(float(wanted[0] / wanted[1]), rel=0.03)


def test_the_untrained_network_is_the_exact_denoiser_of_independent_columns(seen):
    cells = random_cells(0)
    network = ScoreNetwork(space_of(cells, seen), 8, 1, seeded())
    noisy, noise = torch.randn(5, 50, generator=seeded()), torch.tensor(0.7)
    denoised = network(noisy, noise).detach()
    torch.testing.assert_close(denoised[0], OFFSET + (noisy[0] - OFFSET) / (1 + noise**2))
    corners = HOT * torch.eye(4)[:3]
    log_likelihood = -torch.cdist(corners, noisy[1:].T).square() / (2 * noise**2)
    posterior = (log_likelihood + cells.code[0, 1, seen[1]].bincount().log()[:, None]).softmax(0)
    torch.testing.assert_close(denoised[1:], corners.T @ posterior, atol=1e-4, rtol=0)
