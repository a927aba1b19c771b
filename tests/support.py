"""Small media and learners that many tests share."""

import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl

from vrqa.data.clips import Clips
from vrqa.data.course import Course
from vrqa.data.datamodule import QualityDataModule, SessionDataModule
from vrqa.data.manifest import Dataset
from vrqa.data.splits import Session
from vrqa.joint.learner import Learner
from vrqa.models.specs import Scale
from vrqa.settings.schema import Repeat, Settings
from vrqa.training.learners import build_learner
from vrqa.training.loop import run_sessions

QUICK = {"encoder.names": "filters", "views.width": 64, "training.epochs": 2, "seeds": 1, "workers": 1}
RNG = np.random.default_rng(0)  # starts anew in each test


def real_data(*parts):
    if not os.environ.get("VRQA_DATA"):
        pytest.skip("VRQA_DATA is not set")
    return Path(os.environ["VRQA_DATA"]).joinpath(*parts)


def small_data(folder, **settings):
    """The DataModule of QUICK's runs."""
    quick = {name: value for name, value in QUICK.items() if "." in name}
    return QualityDataModule(folder, **quick, **settings)


def plain_trainer(**options):
    """As a user would make it, but silent and without files."""
    silent = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return pl.Trainer(**{"max_epochs": QUICK["training.epochs"], "accelerator": "cpu"} | silent | options)


def as_flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def ffmpeg_filter(frame, *filters):
    """An RGB frame through FFmpeg filters, each given as (name, arguments)."""
    graph = av.filter.Graph()
    source = graph.add_buffer(width=frame.shape[1], height=frame.shape[0], format="rgb24", time_base=Fraction(1))
    graph.link_nodes(source, *(graph.add(*step) for step in filters), graph.add("buffersink")).configure()
    graph.push(av.VideoFrame.from_ndarray(frame, "rgb24"))
    return graph.pull().to_ndarray(format="rgb24")


def encode(path, frames, codec="libx264", times_ms=None, pix_fmt="yuv420p", options=None, tags=None, rotation=0):
    """Write RGB frames without vrqa's own writer. `tags` are set on the encoder, such as colorspace."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10, options=options or {})
        encoder = stream.codec_context
        frames = [av.VideoFrame.from_ndarray(one, "rgb24") if isinstance(one, np.ndarray) else one for one in frames]
        encoder.height, encoder.width = frames[0].height, frames[0].width
        encoder.pix_fmt = pix_fmt
        if times_ms is not None:
            encoder.time_base = Fraction(1, 1000)
        for name, value in (tags or {}).items():
            setattr(encoder, name, value)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, frame in enumerate(frames):
            if times_ms is not None:
                frame.pts, frame.time_base = int(times_ms[index]), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def clips_of(folder, values):
    """(items, frames, ...) values as a cache would serve them."""
    np.save(folder / "clips.npy", values.reshape(-1, *values.shape[2:]))
    rows = np.arange(values.shape[0] * values.shape[1]).reshape(len(values), 1, -1)
    return Clips([folder / "clips.npy"], np.zeros(len(values), int), rows)


class FixedStore:
    """Serves the given clips whatever the settings."""

    def __init__(self, clips):
        self._clips = clips

    def clips(self, settings):
        return self._clips

    def augmented(self, settings):
        return {}


def toy_course(clips, scores, sessions, settings, **more):
    """A course whose labels are `scores`, on 1–5 as they stand."""
    names = [str(index) for index in range(len(scores))]
    items = pd.DataFrame({"item": names, "source": names, "mos": np.asarray(scores, float)})
    course = Course(Dataset("toy", items, "computed"), settings, Repeat(0), FixedStore(clips), sessions, **more)
    course.scale = Scale()
    return course


def toy_learner(folder, kind=Learner, sessions=3, model=None, **recipe):
    """A learner on sessions of 12 clips, whose scores follow a different feature in each session."""
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(12 * sessions, 1, 8)) + 0.3 * rng.normal(size=(12 * sessions, 5, 8))).astype("float32")
    scores = np.clip([3 + values[item, :, item // 12].mean() for item in range(len(values))], 1, 5)
    none = np.empty(0, int)
    stream = [Session(f"s{index}", np.arange(12) + 12 * index, none, none) for index in range(sessions)]
    defaults = {"training": {"epochs": 3, "batch": 6, "session_lr": 3e-3}, "memory": {"size": 12, "batch": 4}}
    settings = Settings.build(defaults, {"head.neck": 16}, model or {}, recipe)
    course = toy_course(clips_of(folder, values), scores, stream, settings, is_continual=True)
    learner = build_learner(kind, settings, SessionDataModule(course, stream[0]))
    learner.adopt_course()
    return learner


def sessions_of(learner):
    return [SessionDataModule(learner.course, session) for session in learner.course.sessions]


def teach(learner, folder, listener=lambda row: None, interval=1e9):
    run_sessions(learner, sessions_of(learner), learner.recipe, folder, listener=listener, save_interval_s=interval)
    return learner.predict(np.arange(len(learner.course.scores)))[0]
