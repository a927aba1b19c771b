"""`make check-gpu`: every row, resuming and the scorer on a GPU, each compared with the CPU; then the GPU's speed."""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl

from benchmarks.speed.timing import Setup, check_close, scene
from benchmarks.speed.training import gpu_rows
from vrqa.experiment.benchmark import run_benchmark
from vrqa.models.hardware import pick_device
from vrqa.progress import cores
from vrqa.runs import Run
from vrqa.scoring.scorer import Scorer
from vrqa.spec import CONF, read_yaml
from vrqa.synth.demo import write_scenes
from vrqa.synth.generate import generate
from vrqa.synth.settings import synth_settings

# Small enough for the CPU to follow, and without the draws that each device makes in its own way.
TINY = {
    "views": {"width": 128, "viewport": 28, "frames": 2},
    "training": {"epochs": 1},
    "stream": {"order": "City,Hall", "max_train": 6},
    "loss.reparameterise": False,
    "head.scan": {"dropout": 0, "width": 32},
    "precision": "fp32",
    "seeds": 1,
    "workers": 1,
}
# On 1–5. Adam's first steps follow a gradient's sign, so rounding grows in training, and not in inference.
TRAINED_GAP, INFERENCE_GAP = 0.15, 0.02
MOST_PROCESSES = 8  # each holds its own CUDA context
STOP = "VRQA_STOP_AT_SECOND_EPOCH"


class Stop(pl.Callback):
    def on_train_epoch_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if trainer.current_epoch and os.environ.pop(STOP, None):
            raise InterruptedError


def _benchmark(folder: Path, benchmark: str, name: str, device: str, **flags: Any) -> Run:
    data = folder / ("local" if benchmark == "scan" else "video")
    os.environ["VRQA_CACHE"] = str(folder / f"cache-{device}")  # so that each device encodes for itself
    return run_benchmark(benchmark, TINY | {"data": str(data), "device": device, "out": folder / name / device} | flags)


def _predictions(run: Run, row: str) -> np.ndarray:
    return run.predictions.loc[run.predictions["method"] == row, "prediction"].to_numpy()


def _same_score(model: str | Path, device: str, gap: float) -> str:
    scores = [Scorer(model, device=one).score(scene(512), "equirectangular", "mono").score for one in (device, "cpu")]
    return check_close(*scores, gap, "scores")


def check_row(folder: Path, device: str, benchmark: str, profile: str, row: str) -> str:
    runs = [
        _benchmark(folder, benchmark, f"{benchmark}-{profile}", one, profile=profile, methods=row)
        for one in (device, "cpu")
    ]
    return check_close(*(_predictions(run, row) for run in runs), TRAINED_GAP, "predictions")


def check_resuming(folder: Path, device: str) -> str:
    flags = {"profile": "paper", "methods": "asal", "training": {"epochs": 2}, "save_interval": 0}
    flags |= {"callbacks": "benchmarks.gpu.Stop"}
    unbroken = _benchmark(folder, "cl", "unbroken", device, **flags)
    os.environ[STOP] = "1"
    with suppress(InterruptedError):
        _benchmark(folder, "cl", "resumed", device, **flags)
        raise AssertionError("the run was not stopped")
    resumed = _benchmark(folder, "cl", "resumed", device, **flags)
    note = check_close(_predictions(resumed, "asal"), _predictions(unbroken, "asal"), TRAINED_GAP, "predictions")
    return f"{note}; {_same_score(resumed.job('asal', 0), device, INFERENCE_GAP)} on the CPU"


def check_speed(folder: Path) -> str:
    (row,) = gpu_rows(Setup(folder, None, None))
    return f"{row.peer_s / row.ours_s:.1f} times a plain loop, where the target is {row.target}; {row.note}"


def checks(folder: Path, device: str) -> Iterator[tuple[str, Callable[[], str]]]:
    for benchmark in ("cl", "jt", "scan"):
        for profile in ("default", "paper"):
            for row in read_yaml(CONF / f"benchmark/{benchmark}.yaml")["rows"]:
                yield f"{benchmark} {profile} {row}", partial(check_row, folder, device, benchmark, profile, row)
    yield "resuming", partial(check_resuming, folder, device)
    for model in ("default", "accurate"):  # bf16 on the GPU
        yield f"scorer {model}", partial(_same_score, model, device, 0.05)


def _take_two_cores(taken: Any) -> None:
    with taken.get_lock():
        first, taken.value = taken.value, taken.value + 2
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[first : first + 2])


def _passes(name: str, check: Callable[[], str]) -> bool:
    try:
        print(f"ok   {name}: {check()}", flush=True)
    except Exception:
        print(f"FAIL {name}\n{traceback.format_exc()}", flush=True)
        return False
    return True


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu rehearses, and gets the weights")
    parser.add_argument("--only", nargs="+", default=[""], help="the checks whose names hold one of these")
    args, started = parser.parse_args(arguments), time.monotonic()
    pick_device(args.device)
    with tempfile.TemporaryDirectory() as scratch:
        write_scenes((folder := Path(scratch)) / "scenes", 3, 256)
        for kind, files in (("video", 1), ("local", 2)):
            settings = synth_settings(kind, {"width": 192, "files_per_panorama": files, "fps": 1})
            generate(folder / "scenes", folder / kind, settings)
        chosen = {name: check for name, check in checks(folder, args.device) if any(part in name for part in args.only)}
        context, processes = multiprocessing.get_context("spawn"), max(1, min(MOST_PROCESSES, cores() // 2))
        with ProcessPoolExecutor(processes, context, _take_two_cores, (context.Value("i"),)) as pool:
            passed = dict(zip(chosen, pool.map(_passes, chosen, chosen.values()), strict=True))
        if any(part in "speed" for part in args.only):  # alone, so that nothing else slows it
            passed["speed"] = _passes("speed", partial(check_speed, folder))
    failed = [name for name in passed if not passed[name]]
    print(f"{len(failed)} failed in {time.monotonic() - started:.0f} s{': ' * bool(failed)}{', '.join(failed)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
