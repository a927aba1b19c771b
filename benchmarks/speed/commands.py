"""Whole commands, from the start of the process to its end."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import pandas as pd

from benchmarks.speed.timing import Row, Setup, check_close, clip, scene, timed
from vrqa.synth.generate import read_panorama

FILTERS = "blackdetect,freezedetect,fps=1,blurdetect,blockdetect"
CONTINUAL_ROWS = "seqft,si,ewc,lwf,mer,derpp,topic,ncfscil,slca,magr,asal,ridge,jt"  # those that 0.2.0 has
VRQA, BATCH = Path(sys.executable).with_name("vrqa"), 10


def _seconds(*command: object, repeats: int = 3) -> tuple[float, bytes]:
    return timed(lambda: subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout, repeats)


def _pictures(setup: Setup) -> list[Path]:
    if setup.panoramas:
        return sorted(setup.panoramas.rglob("*.jpg"))[:BATCH]
    paths = [setup.folder / f"panorama{index}.jpg" for index in range(BATCH)]
    for index, path in enumerate(paths):
        cv2.imwrite(str(path), scene(4096, index)[..., ::-1])
    return paths


def video_rows(setup: Setup) -> Iterator[Row]:
    if not shutil.which("ffmpeg"):
        yield Row.missing("score-20-s-of-4K", 2, "no ffmpeg command")
        return
    picture = read_panorama(_pictures(setup)[0]) if setup.panoramas else None
    path, ffmpeg = clip(setup.folder, 3840, picture), ("ffmpeg", "-nostdin", "-i")
    ours_s, printed = _seconds(VRQA, "score", path, "--format=json")
    fast_s, quick = _seconds(VRQA, "score", path, "--format=json", "--fast")
    peer_s, decoding_s = (
        _seconds(*ffmpeg, path, *filters, "-f", "null", "-", repeats=2)[0] for filters in (("-vf", FILTERS), ())
    )
    (full,), (fast,) = json.loads(printed), json.loads(quick)
    if any(defect["end"] - defect["start"] < 19 for defect in full["defects"]):
        raise AssertionError(f"a steady pan has passing defects: {full['defects']}")
    yield Row("score-20-s-of-4K", ours_s, peer_s, 2, f"ffmpeg decodes alone in {decoding_s:.2f} s")
    yield Row("score-fast-20-s-of-4K", fast_s, peer_s, None, check_close(fast["score"], full["score"], 0.15, "scores"))


def picture_rows(setup: Setup) -> Iterator[Row]:
    pictures = _pictures(setup)
    for name, files, target in (("score-one-picture", pictures[:1], 8), (f"score-{BATCH}-pictures", pictures, 10)):
        if not setup.released:
            yield Row.missing(name, target, "it needs --released")
            continue
        ours_s, ours = _seconds(VRQA, "score", *files, "--format=json")
        peer_s, theirs = _seconds(setup.released, "score", *files, "--format=json", repeats=1 + (len(files) == 1))
        scores = ([row["score"] for row in json.loads(printed)] for printed in (ours, theirs))
        yield Row(name, ours_s, peer_s, target, check_close(*scores, 0.5, "the two models' scores"))


def reprint_rows(setup: Setup) -> Iterator[Row]:
    """Each release prints its own finished continual run. Printing never opens a model, so these are tiny."""
    if not setup.released:
        yield Row.missing("printing-a-run-again", 4, "it needs --released")
        return
    settings = [f"--methods={CONTINUAL_ROWS}", "--encoder.names=filters", "--views.width=64", "--training.epochs=1"]
    seconds = []
    for name, command in (("ours", VRQA), ("released", setup.released)):
        run = (command, "benchmark", "cl", *settings, f"--out={setup.folder / name}")
        _seconds(*run, repeats=1)
        taken, printed = _seconds(*run, repeats=5)
        summary = pd.read_csv(setup.folder / name / "summary.csv").query("method == 'ridge' and subset == 'Overall'")
        if f"{summary['srcc'].mean():.3f}" not in printed.decode():
            raise AssertionError(f"the {name} table lacks the ridge's SRCC")
        seconds.append(taken)
    yield Row("printing-a-run-again", *seconds, 4, "both tables hold the SRCC of their summary.csv")
