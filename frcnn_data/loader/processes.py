"""A stream of batches from `torch.utils.data.DataLoader` workers, for transforms that hold the GIL."""

import multiprocessing
import os
import pickle
import sys
import traceback
from collections.abc import Iterator
from functools import cached_property
from multiprocessing.util import Finalize
from typing import Any

import numpy as np
import torch
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import DTypeLike
from torch.utils.data import DataLoader, Dataset

from ..core import stages
from ..core.arrays import Array
from ..core.files import is_url
from ..core.nested import map_arrays
from ..images.canvas import Canvas, RawAllocate
from .device import Delivery, as_tensor
from .job import Job, Outcome, Position
from .runner import Runner

_LAST = -1000  # among the finalizers of `multiprocessing`
_SHARED_FROM = 1 << 18  # bytes; each shared tensor holds a descriptor, so small arrays go through the pipe


class _RawPixels(RawAllocate):
    def __call__(self, shape: tuple[int, ...], dtype: DTypeLike, /) -> Array:
        return np.empty(shape, dtype)


def _shared(leaf: Any) -> Any:
    if isinstance(leaf, Canvas):
        leaf.array = _shared(leaf.array)
        return leaf
    tensor = as_tensor(leaf)
    if not isinstance(tensor, torch.Tensor):
        return leaf
    # Shared here, where a full /dev/shm is an error. In the queue's own thread it would be a hang.
    if tensor.nbytes >= _SHARED_FROM or tensor.dtype == torch.bfloat16:
        return tensor.share_memory_()
    return tensor.detach().numpy()


class _Batches(Dataset[Outcome]):
    def __init__(self, job: Job, workers: int) -> None:
        self._job = job
        self._workers = workers  # which take the steps in turn

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self._job, workers=1, stride=self._workers)

    def __getitem__(self, position: Position) -> Outcome:
        try:
            outcome = self._runner.run(position, _RawPixels())
            batch = map_arrays(_shared, outcome.batch)
            pickle.dumps(map_arrays(lambda _: None, batch))  # likewise for a batch that cannot be sent
            return outcome._replace(batch=batch)
        except Exception as error:
            error.add_note(f"In a worker process:\n{traceback.format_exc()}")
            try:
                return Outcome(None, {}, error=pickle.loads(pickle.dumps(error)))
            except Exception:
                return Outcome(None, {}, error=RuntimeError(error.__notes__[-1]))


def _unchanged(outcome: Outcome) -> Outcome:
    return outcome


def _leave() -> None:
    """As a forked worker does. Shutting Python down under threads that are in native code can abort the process."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


def _start_worker(_number: int) -> None:
    Finalize(None, _leave, exitpriority=_LAST)
    if cv2 := sys.modules.get("cv2"):
        cv2.setNumThreads(0)  # a forked child has the parent's pool, without its threads


def _reads_urls(job: Job) -> bool:
    items = job.sampler.plan(job.seed, 0, 0) if "obstore" in sys.modules else ()
    return bool(len(items)) and any(is_url(file.path) for file in job.sampler.wanted(items))


def start_method(job: Job, device: torch.device) -> str | None:
    """For `processes=True`: the platform's default, unless CUDA or URLs are in use. Neither survives a fork."""
    uses_cuda = device.type == "cuda" or torch.cuda.is_initialized()
    reads_urls = _reads_urls(job)
    if not (uses_cuda or reads_urls):
        return None
    try:
        pickle.dumps(job)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        advice = ", or set processes='fork' if they never touch CUDA" if not reads_urls else ""
        raise ValueError(
            f"With {'URLs' if reads_urls else 'CUDA'}, worker processes start afresh, so the sampler must pickle: "
            f"{error}. Define its functions at a module's top level{advice}."
        ) from None
    # A fork server keeps the environment that it began with, and so would keep old credentials.
    return "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() and not reads_urls else "spawn"


class Processes:
    def __init__(
        self,
        job: Job,
        delivery: Delivery,
        positions: Iterator[Position],
        workers: int,
        prefetch: int,
        method: str | None,
    ) -> None:
        self._delivery = delivery
        loader = DataLoader(
            _Batches(job, workers),
            batch_size=None,
            sampler=positions,
            num_workers=workers,
            collate_fn=_unchanged,  # type: ignore[arg-type]
            worker_init_fn=_start_worker,
            multiprocessing_context=method,
            generator=torch.Generator("cpu"),  # else it draws from the global one
            prefetch_factor=prefetch,
        )
        # A child forked while another thread compiles would wait for that thread's lock for ever. And DataLoader
        # draws its seed with a tensor on the default device.
        with global_compiler_lock, torch.device("cpu"):
            self._outcomes: Any = iter(loader)

    def take(self) -> Outcome:
        outcome: Outcome = next(self._outcomes)
        if outcome.batch is None:
            return outcome
        seconds = stages.start()
        sent = self._delivery.send(outcome.batch)
        stages.charge("deliver")
        return outcome._replace(batch=sent, seconds=outcome.seconds | seconds)

    def stop(self) -> None:
        self._outcomes.__del__()  # DataLoader's only public way to stop; a traceback may still refer to it
