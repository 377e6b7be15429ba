"""`Loader`: epochs of any sampler's batches, the same whatever makes them."""

import os
import weakref
from collections.abc import Iterator, Mapping
from time import perf_counter
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar

from ..core.errors import printable, require, require_choice, require_int
from ..core.report import log
from ..images.cache import PixelCache
from ..samplers.protocol import Sampler, adapted
from . import state as saved_state
from .cursor import Cursor
from .job import Job, Position
from .timings import Timings
from .workers import Inline, Stream, Threads

# torch is imported on first use, so that `precompute` can check a config's loader settings without it.
if TYPE_CHECKING:
    import torch

    from .device import Delivery

    Device = str | torch.device
    Dtype = str | torch.dtype
else:
    Device = Dtype = str

AnySampler = TypeVar("AnySampler", bound=Sampler[Any, Any], covariant=True)
Made = TypeVar("Made")


class _Run:
    """A stream, and where it has got to. Dropping it stops its workers, as does the interpreter's exit."""

    def __init__(self, job: Job, delivery: "Delivery", stream: Stream) -> None:
        self.job = job
        self.delivery = delivery
        self.stream = stream
        self.process = os.getpid()
        self.next_position: Position | None = None  # set while it waits between epochs
        self.stop = weakref.finalize(self, _stop, stream, self.process)


def _stop(stream: Stream, process: int) -> None:
    if process == os.getpid():  # a forked child has none of the workers
        stream.stop()


def check_counts(**counts: object) -> None:
    for key, value in counts.items():
        require_int(key, value, 1 if key == "prefetch" else 0)


def _checked_ranks(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    require((rank is None) == (world_size is None), "rank and world_size", (rank, world_size), "given together")
    if rank is None:
        return None
    rank, world_size = require_int("rank", rank, 0), require_int("world_size", world_size)
    require(rank < world_size, "rank", rank, f"below world_size={world_size}")
    return rank, world_size


class Loader(Generic[AnySampler]):
    """Epochs of a sampler's batches, as tensors. The bytes are the same with any workers, ranks and restarts.

    Each `for` over it is the next epoch, also after a `break`. But a loop that was left after one batch, such as
    `next(iter(loader))`, was only a peek: the next `for` begins where it did, up to three times in a row.

    Args:
        sampler: what the batches hold, such as `RoiSampler(roidb)`.
        seed: of every draw; a whole number of at least 0.
        workers: how many threads make batches. With 0, each is made when it is asked for.
        prefetch: how many batches each worker runs ahead.
        processes: makes the workers processes, for transforms that hold the GIL. It may name the start method.
        device: where the tensors are delivered, such as "cuda".
        dtype: of normalised images: float32, float16 or bfloat16. Boxes stay float32.
        channels_last: whether images come in that memory format.
        unreadable: with "replace", training draws another image for one that cannot be read, and evaluation
            leaves it out. Both log it. An outage is an error either way.
        cache: a `PixelCache`, so that each image is decoded only once.
        rank: this process's, with `world_size`. By default both come from `torch.distributed`.
        world_size: how many ranks share each batch.
    """

    def __init__(
        self,
        sampler: AnySampler,
        *,
        seed: int = 0,
        workers: int = 2,
        prefetch: int = 2,
        processes: bool | Literal["fork", "forkserver", "spawn"] = False,
        device: Device = "cpu",
        dtype: Dtype = "float32",
        channels_last: bool = False,
        unreadable: Literal["error", "replace"] = "error",
        cache: PixelCache | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        from .device import checked_device, checked_dtype

        reason = adapted(sampler).not_on_threads
        check_counts(seed=seed, workers=workers, prefetch=prefetch)
        if not isinstance(processes, bool):
            require_choice("processes", processes, ("fork", "forkserver", "spawn"))
        if workers and not processes and reason:
            raise ValueError(f"workers={workers} means threads, but {reason}. Set processes=True, or workers=0.")
        require_choice("unreadable", unreadable, ("error", "replace"))
        require(isinstance(cache, PixelCache | None), "cache", cache, "PixelCache(path, gigabytes) or None")
        if cache:
            cache.claim()
        self.sampler = sampler
        self.seed = int(seed)
        self.workers = int(workers)
        self.prefetch = int(prefetch)
        self.processes = processes
        self.device = checked_device(device)
        self.dtype = checked_dtype(dtype)
        self.channels_last = bool(channels_last)
        self.unreadable = unreadable
        self.cache = cache
        self._ranks = _checked_ranks(rank, world_size)
        self._cursor = Cursor(Position(0, 0))
        self._runs: list[_Run] = []
        self._batches = 0
        self._waited = 0.0
        self._stages: dict[str, float] = {}
        self._job()  # a batch size that does not suit the ranks is an error now

    def __repr__(self) -> str:
        kind = "processes" if self.processes else "workers"
        epoch, step = self._cursor.position
        settings = f"seed={self.seed}, {self.workers} {kind}, device={str(self.device)!r}"
        return f"Loader({self.sampler!r}, {settings}, at epoch {epoch}, step {step})"

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_runs": []}

    def _job(self) -> Job:
        """Ranks are looked up each time: Lightning and accelerate start their process group late."""
        from torch import distributed

        rank, world_size = self._ranks or (0, 1)
        if self._ranks is None and distributed.is_available() and distributed.is_initialized():
            rank, world_size = distributed.get_rank(), distributed.get_world_size()
        sampler = adapted(self.sampler)
        if sampler.train and world_size > 1:
            size = sampler.batch_size or len(sampler.plan(self.seed, 0, 0))
            if size % world_size:
                raise ValueError(
                    f"The batch size (images_per_batch or batch_size) is {size} over all ranks, "
                    f"which world_size={world_size} does not divide."
                )
        return Job(sampler, self.seed, rank, world_size, self.unreadable == "replace", self.cache)

    @property
    def epoch(self) -> int:
        """The current epoch. After its last batch, that is the following one."""
        return self._cursor.epoch

    @property
    def timings(self) -> Timings:
        """How long the loop has waited, and where the workers' time went."""
        return Timings(self._batches, self._waited, dict(self._stages))

    @property
    def batch_sampler(self) -> SimpleNamespace:
        """Lightning sets the epoch through `batch_sampler.sampler`, and through nothing else."""
        return SimpleNamespace(sampler=self)

    def __len__(self) -> int:
        """This rank's steps in the whole of the current epoch, or of the coming one between loops."""
        epoch = self.epoch if self._cursor.is_in_loop else self._cursor.next_start.epoch
        return len(self._job().steps(Position(epoch, 0)))

    def _seek(self, position: Position) -> None:
        for run in [run for run in self._runs if run.next_position != position]:
            self._end(run)
        self._cursor = Cursor(position)

    def set_epoch(self, epoch: int, step: int | None = None) -> None:
        """Make the next `for` that epoch: from `step`; or else from its start, or from a restored step within it."""
        epoch = require_int("epoch", epoch, 0)
        self._seek(self._cursor.start_of(epoch) if step is None else self._checked(Position(epoch, step), "step"))

    def _checked(self, position: Position, key: str) -> Position:
        steps = self.sampler.steps(position.epoch)
        require(require_int(key, position.step, 0) < max(steps, 1), key, position.step, f"below the epoch's {steps}")
        return position

    def state_dict(self) -> saved_state.State:
        """Plain JSON, the same on every rank. It counts batches delivered, not prefetched."""
        return saved_state.save(self._cursor.position, self.seed, self.sampler.fingerprint)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `for` go on from `state`. One from other data, settings or seed is a ValueError."""
        position = saved_state.restore(state, self.seed, self.sampler.fingerprint)
        self._seek(self._checked(position, "the state's step"))

    def _stream(self, job: Job, delivery: "Delivery", start: Position) -> Stream:
        positions = job.positions(start)
        if not self.workers:
            return Inline(job, delivery, positions)
        if not self.processes:
            return Threads(job, delivery, positions, self.workers, self.workers * self.prefetch)
        from .processes import Processes, start_method

        method = start_method(job, self.device) if self.processes is True else self.processes
        return Processes(job, delivery, positions, self.workers, self.prefetch, method)

    def _start(self, job: Job, start: Position) -> _Run:
        """The run that has been waiting at `start` since the last epoch, or else a new one."""
        from .device import delivery_to

        for run in [run for run in self._runs if run.next_position]:
            if (run.next_position, run.job, run.process) == (start, job, os.getpid()):
                run.next_position = None
                return run
            self._end(run)
        delivery = delivery_to(self.device, self.dtype, self.channels_last, self.workers)
        run = _Run(job, delivery, self._stream(job, delivery, start))
        self._runs.append(run)
        return run

    def _park(self, run: _Run, position: Position) -> None:
        """Leave `run` working ahead on the next epoch, if that has anything for this rank."""
        run.next_position = position
        if not run.job.steps(position):
            self._end(run)

    def _end(self, run: _Run) -> None:
        if run in self._runs:
            self._runs.remove(run)
        run.stop()

    def _take(self, run: _Run) -> Any:
        if not run.stop.alive:
            raise RuntimeError("The loader was closed or moved to another position during this loop.")
        started = perf_counter()
        sent, seconds, warnings, error = run.stream.take()
        if error is not None:
            try:
                raise error
            finally:
                del error  # its traceback holds this frame, and a cycle would keep batches alive
        for warning in warnings:
            log.warning("%s", printable(warning))
        for stage, spent in seconds.items():
            self._stages[stage] = self._stages.get(stage, 0.0) + spent
        batch = None if sent is None else run.delivery.receive(sent)
        self._batches += 1
        self._waited += perf_counter() - started
        return batch

    def __iter__(self: "Loader[Sampler[Any, Made]]") -> Iterator[Made]:
        job, cursor = self._job(), self._cursor
        loop = cursor.begin_loop()
        epoch, first_step = loop.start
        steps, total = job.steps(loop.start), self.sampler.steps(epoch)
        following = Position(epoch + 1, 0)
        run = None  # set while this loop, and not the next, is to end it
        try:
            run = self._start(job, loop.start) if steps else None
            for done, step in enumerate(steps, 1):
                assert run is not None
                held = [self._take(run)]  # popped, so that this frame does not keep the batch from being recycled
                reached = first_step + done * steps.step  # in evaluation, the other ranks' turns count too
                cursor.position = Position(epoch, reached) if reached < total else following
                if step == steps[-1]:
                    self._park(run, following)
                    run = None
                if held[0] is not None:
                    loop.is_peek = done == 1
                    yield held.pop()
                    loop.is_peek = False
            cursor.position = following  # other ranks may have had more batches
        finally:
            loop.is_open = False
            if run is not None:
                self._end(run)

    def close(self) -> None:
        """Stop the workers and free their memory. Another `for` starts them again."""
        for run in list(self._runs):
            self._end(run)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()
