"""Work that runs side by side, and work under a deadline."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

from missdiff import MissDiff, multiple_impute, threads
from missdiff.nn import training
from missdiff.nn.training import Monitor
from missdiff.transforms.decoder import Decoder


@pytest.fixture
def two_threads():
    usual = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(usual)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    cash, card = rng.integers(100, size=(2, 400))
    table = pd.DataFrame({"cash": cash, "card": card, "total": cash + card, "x": cash + rng.normal(size=400)})
    return table.mask(rng.random(table.shape) < 0.2)


def test_jobs_overlap_within_the_host_s_limit_and_leave_it_as_it_was(two_threads):
    meeting, cpu = threading.Barrier(2, timeout=30), torch.device("cpu")

    def job(name):
        meeting.wait()
        return name, torch.get_num_threads(), threads.count_workers(5, cpu), torch.is_grad_enabled()

    with torch.no_grad():
        results = threads.side_by_side([partial(job, name) for name in "abcd"], threads.count_workers(4, cpu))
    assert results == [(name, 1, 1, False) for name in "abcd"]
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2


def test_an_interrupt_comes_on_the_caller_s_thread_and_stops_the_jobs(two_threads):
    ended, caller = threading.Barrier(3, timeout=30), threading.current_thread()

    def interrupt(done):
        assert threading.current_thread() is caller
        raise KeyboardInterrupt

    def endless(monitor):
        try:
            while not threading.Event().wait(0.01):
                monitor.report(0.5)
        finally:
            ended.wait()

    with pytest.raises(KeyboardInterrupt):
        Monitor(progress=interrupt).share_among([endless] * 2, [1, 1], workers=2)
    ended.wait()


def test_threads_change_no_result(table, two_threads, monkeypatch):
    monkeypatch.setattr("missdiff.masked.method.LEAST_ACTIVATIONS_FOR_THREADS", 0)
    monkeypatch.setattr("missdiff.masked.method.ROWS_PER_PASS", 100)
    monkeypatch.setattr("missdiff.inference.ensemble.ACTIVATIONS_PER_GROUP", 10_000)
    step, trained_on = training.Run._step, set()
    monkeypatch.setattr(training.Run, "_step", lambda *a: (trained_on.add(threading.current_thread()), step(*a)))

    def results():
        model = MissDiff(effort=0.1, random_state=0).fit(table)
        copies = multiple_impute(table, 2, effort=0.1, random_state=0)
        return pd.concat([model.sample(500, random_state=0), model.impute(table, random_state=0), *copies])

    torch.set_num_threads(1)
    in_turn = results()
    assert len(trained_on) == 1
    # Two workers of one thread each, so that no single operation is split and rounded otherwise.
    for module in ("nn.training", "masked.method", "inference.ensemble"):
        monkeypatch.setattr(f"missdiff.{module}.count_workers", lambda jobs, device: min(max(jobs, 1), 2))
    pd.testing.assert_frame_equal(results(), in_turn, check_exact=True)
    assert len(trained_on) > 2


@pytest.mark.parametrize("method", ["unmask", "score"])
def test_a_fit_with_no_time_draws_nothing_and_still_gives_a_model(table, monkeypatch, method):
    with monkeypatch.context() as patched:
        patched.setattr(Decoder, "fill", lambda *_: pytest.fail("drew after the deadline"))
        model = MissDiff(method, max_seconds=1e-3, random_state=0).fit(table)
    assert model.sample(2000, gaps=True, random_state=0).isna().mean(axis=None) == pytest.approx(0.2, abs=0.05)
