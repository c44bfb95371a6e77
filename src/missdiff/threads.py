"""Runs independent jobs side by side, within the number of threads that the host allows PyTorch.

The networks' operations are too small to gain much from being split among threads, so whole jobs get a thread each.
Callers divide their work, and seed each job, without regard to the number of threads.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import torch

POLL_SECONDS = 0.1

_worker = threading.local()
_setting_threads = threading.Lock()


def count_workers(jobs: int, device: torch.device) -> int:
    if device.type != "cpu" or getattr(_worker, "is_one", False):
        return 1
    return max(1, min(jobs, torch.get_num_threads()))


def even_or_one(jobs: int) -> int:
    """How many to divide work into, so that two threads end together."""
    return jobs + jobs % 2 if jobs > 1 else 1


def side_by_side[T](
    jobs: Sequence[Callable[[], T]], workers: int, while_waiting: Callable[[], None] = lambda: None
) -> list[T]:
    """The jobs' results, in order. After an error or an interrupt, jobs that have begun are not waited for."""
    if workers == 1:
        return [job() for job in jobs]
    inference, gradients = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    def run(job: Callable[[], T]) -> T:
        with torch.inference_mode(inference), torch.set_grad_enabled(gradients):
            return job()

    pool = ThreadPoolExecutor(workers, "missdiff", _start_worker, (max(torch.get_num_threads() // workers, 1),))
    try:
        futures = [pool.submit(run, job) for job in jobs]
        pending = set(futures)
        while pending:
            finished, pending = wait(pending, POLL_SECONDS, FIRST_EXCEPTION)
            for future in finished:
                future.result()
            while_waiting()
        pool.shutdown()
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _start_worker(threads: int) -> None:
    _worker.is_one = True
    with _setting_threads:
        usual = torch.get_num_threads()
        torch.set_num_threads(threads)
        # That call also set the number for all threads to come, which only a call from another thread can undo.
        restorer = threading.Thread(target=torch.set_num_threads, args=(usual,))
        restorer.start()
        restorer.join()
