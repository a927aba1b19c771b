"""Spreading jobs over cores, GPUs or a Slurm cluster, and one job over several processes."""

import os
import socket
from collections.abc import Generator
from functools import partial

import torch
from threadpoolctl import threadpool_limits
from torch import distributed

from vrqa.data.clips import share_gpu
from vrqa.errors import Stopped, VrqaError
from vrqa.experiment.job import Job
from vrqa.experiment.workers import in_workers
from vrqa.models.hardware import keep_freed_memory, pick_device
from vrqa.progress import cores
from vrqa.settings.schema import Launch


def _on_gpu(job: Job) -> bool:
    """A small head trains faster on one core than on a GPU, unless the GPU is asked for by name."""
    device = job.plan.launch.device
    return (job.fine_tunes or device == "cuda") and pick_device(device).type == "cuda"


def _threads(job: Job) -> int:
    """Sums depend on the thread count, so it depends on the settings alone and not on which jobs are left."""
    launch = job.plan.launch
    return max(1, cores() // (launch.workers or 1) // launch.ranks) if job.fine_tunes else 1


def _run_here(job: Job) -> None:
    if job.fine_tunes and not _on_gpu(job):
        keep_freed_memory()
    threads = torch.get_num_threads()
    torch.set_num_threads(_threads(job))
    try:
        with threadpool_limits(_threads(job), "blas"):
            job.run(torch.device("cuda", torch.cuda.current_device()) if _on_gpu(job) else torch.device("cpu"))
    finally:
        torch.set_num_threads(threads)


def _learner_is_in_script(job: Job) -> bool:
    return any(trial.learner.startswith("__main__") for trial in job.method.trials)


def _run_rank(rank: int, job: Job, port: int) -> None:
    ranks = job.plan.launch.ranks
    place = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "LOCAL_RANK": rank,
        "RANK": rank,
        "WORLD_SIZE": ranks,
    }
    os.environ.update({name: str(value) for name, value in place.items()})
    if _on_gpu(job):
        torch.cuda.set_device(rank)
    distributed.init_process_group("nccl" if _on_gpu(job) else "gloo")
    _run_here(job)
    distributed.destroy_process_group()


def run_job(job: Job) -> None:
    ranks = job.plan.launch.ranks
    if ranks == 1:
        return _run_here(job)
    if _on_gpu(job) and ranks > torch.cuda.device_count():
        raise VrqaError(f"--ranks={ranks} needs as many GPUs, and there are {torch.cuda.device_count()}")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    calls = [partial(_run_rank, rank, job, port) for rank in range(ranks)]
    list(in_workers(calls, ranks, needs_script=_learner_is_in_script(job)))


def _take_gpu(gpus: int, workers: int, worker: int) -> None:
    torch.cuda.set_device(worker % gpus)
    share_gpu(len(range(worker % gpus, workers, gpus)))


def _run_locally(jobs: list[Job], launch: Launch) -> Generator[None, None, None]:
    gpus = torch.cuda.device_count() if any(map(_on_gpu, jobs)) else 0
    automatic = gpus or (1 if any(job.fine_tunes for job in jobs) else cores())
    workers = min(len(jobs), launch.workers or automatic)
    if workers == 1 or launch.ranks > 1 or any(map(_learner_is_in_script, jobs)):
        yield from map(run_job, jobs)
    else:
        prepare = partial(_take_gpu, gpus, workers) if gpus else None
        yield from in_workers([partial(run_job, job) for job in jobs], workers, prepare)


def _run_on_slurm(jobs: list[Job], launch: Launch) -> Generator[None, None, None]:
    try:
        import submitit
    except ImportError as error:
        raise VrqaError("Slurm needs submitit, which vrqa's `cluster` extra installs") from error

    logs, array = jobs[0].plan.out / "slurm", []
    try:
        executor = submitit.SlurmExecutor(logs)
        executor.update_parameters(**{"job_name": "vrqa", "time": 24 * 60} | (launch.slurm or {}))
        array = executor.map_array(run_job, jobs)
        for submitted in submitit.helpers.as_completed(array, poll_frequency=2):
            yield submitted.result()
    except (RuntimeError, ValueError) as error:  # submitit's own errors are RuntimeErrors
        raise VrqaError(f"Slurm: {str(error).strip()}\nLogs are in {logs}") from error
    except (Stopped, KeyboardInterrupt, GeneratorExit):
        for submitted in reversed(array):  # the queued ones first, lest they take a freed place
            submitted.cancel(check=False)
        raise


def run_jobs(jobs: list[Job], launch: Launch) -> Generator[None, None, None]:
    """Yields as each job ends. Closing the generator stops the others."""
    return _run_locally(jobs, launch) if launch.slurm is None else _run_on_slurm(jobs, launch)
