import numpy as np
import pandas as pd
import pytest
import torch

from missdiff import MissDiff
from missdiff.masked.autoregressive import Autoregressive, AutoregressiveShape
from missdiff.masked.method import MaskedDiffusion
from missdiff.nn.layers import Trunk
from missdiff.nn.layout import Cells
from missdiff.rules.propagation.constraints import Constraints
from missdiff.schema.variable import Variable
from missdiff.transforms.decoder import Decoder
from missdiff.transforms.numeric import NumericTransform

ROWS = 40_000
ORDER = [2, 0, 1]


def decoder_of(offset=0.0):
    """Three numbers in no rule, whose values are their scores plus the offset."""
    ends, none, variable = np.array([-50.0, 50.0]), np.empty(0), Variable("x", "number")
    transform = NumericTransform(variable, ends + offset, ends, none, none, np.ones(1), (-50, 50), (-50, 50))
    return Decoder([transform] * 3, Constraints([variable] * 3, [], [], np.tile(ends[:, None], 3), protect=False))


def method_of(network):
    autoregressive = Autoregressive(
        network.layout, ORDER, AutoregressiveShape(8, 1, 1, 1), torch.Generator().manual_seed(0)
    )
    autoregressive.start_from(network.base)
    return MaskedDiffusion(decoder_of().transforms, network, ORDER, autoregressive)


@pytest.mark.parametrize("use", ["fill", "sample"])
def test_exact_conditionals_give_the_exact_moments_whatever_each_row_knows(gaussian, use):
    network, mean, covariance = gaussian
    known = np.tile(np.where(np.eye(4, 3), 1.5, np.nan), (ROWS, 1))
    drawn = getattr(method_of(network), use)(known, decoder_of(), np.random.default_rng(0))[0]
    for given, slope in enumerate([*covariance, np.zeros(3)]):
        np.testing.assert_allclose(drawn[given::4].mean(0), mean + slope * (1.5 - mean[given % 3]), atol=0.02)
        np.testing.assert_allclose(np.cov(drawn[given::4].T), covariance - np.outer(slope, slope), atol=0.03)


def test_a_row_s_network_and_calibration_depend_on_that_row_alone(gaussian):
    network, mean, covariance = gaussian
    method = method_of(network)
    method.autoregressive.intercept[1] += 3
    known = np.tile([[np.nan, np.nan, np.nan], [np.nan, 1.5, np.nan]], (ROWS // 4, 1))
    drawn = method.sample(known, decoder_of(offset=10), np.random.default_rng(0))[0]
    np.testing.assert_allclose(drawn[::2].mean(0), mean + np.array([10, 13, 10]), atol=0.04)
    np.testing.assert_allclose(drawn[1::2].mean(0), mean + covariance[1] * (1.5 - mean[1]) + [10, 0, 10], atol=0.04)
    imputed = method.fill(known[::2], decoder_of(), np.random.default_rng(0))[0]
    np.testing.assert_allclose(imputed.mean(0), mean, atol=0.04)


def replay(network, cells, known, order, expected):
    """Observe the true cells in turn, and check each prediction against `expected(variable)`."""
    layout, hidden = network.layout, ~known[:, network.layout.score_owner]
    state = network.start(Cells(cells.code * known, cells.score.masked_fill(hidden, 0), cells.width), known, order)
    for variable in order:
        rows, scores = (~known[0, variable]).nonzero()[:, 0], layout.scores_of(variable)
        wanted = expected(variable).of_variable(layout, variable).of_rows(rows)
        torch.testing.assert_close(state.predict(variable, rows), wanted, atol=1e-4, rtol=1e-4)
        cell = cells.code[:, [variable]], cells.score[:, scores], cells.width[:, scores]
        state.observe(variable, rows, Cells(*(part[..., rows] for part in cell)))


@torch.no_grad()
def test_the_sampler_s_running_updates_equal_a_whole_pass(mixed):
    network, cells = mixed
    order, known = [1, 3, 2, 0], torch.rand(cells.code.shape, generator=torch.Generator().manual_seed(2)) < 0.4
    position = torch.tensor(order).argsort()[:, None]
    replay(network, cells, known, order, lambda variable: network(cells, known | (position < position[variable])))


@pytest.mark.parametrize("most_known", [0, 3])
@torch.no_grad()
def test_the_autoregressive_network_is_drawn_as_it_is_trained_and_so_cannot_look_ahead(mixed, scramble, most_known):
    network, cells = mixed
    order, generator = [1, 3, 2, 0], torch.Generator().manual_seed(0)
    autoregressive = scramble(Autoregressive(network.layout, order, AutoregressiveShape(8, 2, 3, 2), generator))
    autoregressive.start_from(network.base)
    known = torch.tensor(order).argsort()[None, :, None] < torch.arange(40) % (most_known + 1)
    replay(autoregressive, cells, known, order, lambda variable: autoregressive(cells))


@pytest.mark.parametrize("method", ["unmask", "score"])
def test_bfloat16_meets_few_shapes_however_many_sizes_of_batch_there_are(monkeypatch, method):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=["a", "b"])
    model = MissDiff(method, effort=0.01, method_options={"steps": 5} if method == "score" else {}).fit(table)
    sizes, forward = set(), Trunk.forward

    def watched(trunk, hidden, *members):
        sizes.update([hidden.shape[2]] * (hidden.dtype == torch.bfloat16))
        return forward(trunk, hidden, *members)

    monkeypatch.setattr("missdiff.nn.hardware.has_fast_bfloat16", lambda: True)
    monkeypatch.setattr(Trunk, "forward", watched)
    for rows in range(260, 380, 15):
        model.impute(table[:rows].assign(b=np.nan))
    assert sizes == {320, 384}


def test_rows_that_share_a_mask_get_what_each_would_alone(mixed):
    network, cells = mixed
    masks = torch.rand(1, 4, 5, generator=torch.Generator().manual_seed(3)) < 0.5
    for shared, alone in zip(network(cells, masks), network(cells, masks.repeat_interleave(8, 2)), strict=True):
        torch.testing.assert_close(shared, alone)
