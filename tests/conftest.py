import os
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from support import QUICK, RNG

from vrqa.experiment.benchmark import run_benchmark
from vrqa.synth.generate import generate
from vrqa.synth.scenes import render_scene
from vrqa.synth.settings import synth_settings

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VRQA_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _same_draws_in_any_order():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    for category in ("Others", "City", "Hall"):
        (folder / category).mkdir()
        for index in range(5):
            Image.fromarray(render_scene(category, index, 256)).save(folder / category / f"{category}{index}.png")
    return folder


def _generate(scenes, factory, kind, files):
    settings = synth_settings(kind, {"width": 192, "files_per_panorama": files, "fps": 1})
    return generate(scenes, factory.mktemp(kind), settings).parent


@pytest.fixture(scope="session")
def videos(scenes, tmp_path_factory):
    return _generate(scenes, tmp_path_factory, "video", 2)


@pytest.fixture(scope="session")
def stills(scenes, tmp_path_factory):
    return _generate(scenes, tmp_path_factory, "local", 3)


@pytest.fixture
def own_stills(stills, tmp_path):
    return shutil.copytree(stills, tmp_path / "stills")


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="session")
def continual_run(videos, runs):
    return run_benchmark("cl", QUICK | {"data": str(videos), "out": runs / "cl"})


@pytest.fixture(scope="session")
def joint_run(videos, runs):
    return run_benchmark("jt", QUICK | {"data": str(videos), "out": runs / "jt", "seeds": 2})


@pytest.fixture(scope="session")
def scan_run(stills, runs):
    return run_benchmark(
        "scan", QUICK | {"data": str(stills), "out": runs / "scan", "views.width": 192, "views.viewport": 32}
    )
