"""Each command on an input and on one ten times larger: `python -m benchmarks.scaling OUT`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.speed.timing import clip
from vrqa.media.distortions import noise
from vrqa.sheets import write_csv
from vrqa.synth.demo import write_scenes
from vrqa.synth.scenes import STYLES, render_scene

ITEMS_PER_SOURCE = 4
SMALL = ["--encoder.names=filters", "--views.width=64", "--seeds=1", "--training.epochs=3", "--workers=1"]


def run(folder: Path, *arguments: object) -> dict[str, float]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "vrqa", *map(str, arguments)]
    settings = os.environ | {"VRQA_CACHE": str(folder / "cache")}
    _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, env=settings, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(command)}")
    wall, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    return {"wall_s": round(wall, 1), "cpu_s": round(cpu, 1), "peak_mb": usage.ru_maxrss // 1024}


def dataset_commands(folder: Path, items: int) -> Iterator[tuple[str, list[object]]]:
    """Tiny pictures and no trunk, so that any cost that grows faster than the items would show."""
    rng, categories = np.random.default_rng(0), list(STYLES)
    count = items // ITEMS_PER_SOURCE
    scenes = [render_scene(categories[source % len(categories)], source, 64) for source in range(count)]
    sources = np.arange(items) // ITEMS_PER_SOURCE
    table = pd.DataFrame({"path": [f"set/{index}.png" for index in range(items)], "mos": rng.uniform(1, 5, items)})
    table["projection"], table["stereo"] = "equirectangular", "mono"
    (folder / "set").mkdir()
    for path, mos, source in zip(table["path"], table["mos"], sources, strict=True):
        Image.fromarray(noise(scenes[source], 30 - 5 * mos, rng)).save(folder / path)
    write_csv(
        folder / "manifest.csv", table.assign(source=sources, category=np.array(categories)[sources % len(categories)])
    )
    model = "jt/runs/asal/seed-0"
    yield "benchmark jt", ["benchmark", "jt", "--data=.", "--out=jt", "--methods=asal,ridge", *SMALL]
    yield "benchmark cl", ["benchmark", "cl", "--data=.", "--out=cl", "--methods=asal,ridge", *SMALL]
    scanning = ["--methods=rl-scaniqa", "--views.viewport=28", "--training.epochs=1"]
    yield "benchmark scan", ["benchmark", "scan", "--data=.", "--out=scan", *SMALL, *scanning]
    yield "sweep", ["sweep", "lambda", "--data=.", "--out=sweep", *SMALL]
    yield "table", ["table", "jt", "cl", "--by=category"]
    yield "compare", ["compare", "cl"]
    yield "evaluate", ["evaluate", model, "--data=."]
    yield "report", ["report", "cl"]
    yield "learn", ["learn", "manifest.csv", f"--model={model}", "--out=learned"]
    yield "score folder", ["score", "set", f"--model={model}", "--projection=equirectangular", "--stereo=mono"]
    yield "cache", ["cache"]


def video_commands(folder: Path, seconds: int) -> Iterator[tuple[str, list[object]]]:
    """The speed benchmark's 20 s of 4K, repeated without encoding it again."""
    with av.open(folder / "long.mp4", "w") as target:
        for repeat in range(seconds // 20):
            with av.open(clip(args.out.resolve() / "media", 3840)) as source:
                stream = source.streams.video[0]
                copy = target.streams.video[0] if repeat else target.add_stream_from_template(stream)
                for packet in source.demux(stream):
                    if packet.size:
                        shift = round(20 * repeat / stream.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, copy
                        target.mux(packet)
    yield "score 4K video", ["score", "long.mp4", "--report=long.html"]


def synth_commands(folder: Path, panoramas: int) -> Iterator[tuple[str, list[object]]]:
    write_scenes(folder / "scenes", panoramas // len(STYLES), 512)
    for kind in ("video", "local"):
        yield f"synth {kind}", ["synth", "scenes", kind, f"--kind={kind}", "--width=256", "--files_per_panorama=2"]


GROUPS = {"items": (dataset_commands, 2000), "seconds": (video_commands, 60), "panoramas": (synth_commands, 60)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path)
parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
args = parser.parse_args()
for unit in args.only:
    commands, small = GROUPS[unit]
    rows = []
    for size in (small, 10 * small):
        with tempfile.TemporaryDirectory() as scratch:
            for name, arguments in commands(Path(scratch), size):
                rows.append({"command": name, unit: size} | run(Path(scratch), *arguments))
                write_csv(args.out / f"scaling-{unit}.csv", pd.DataFrame(rows))
    print(pd.DataFrame(rows).to_string(index=False))
