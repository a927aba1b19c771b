"""The manual's examples run. Their inputs are small stand-ins, and benchmarks get flags that make them quick."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image, ImageFilter
from support import QUICK, as_flags, encode

from vrqa.cli import main
from vrqa.experiment.benchmark import run_benchmark
from vrqa.experiment.plan import make_plan
from vrqa.settings.layers import Layers
from vrqa.settings.schema import Launch, Settings, Study
from vrqa.spec import flatten, parse_flags
from vrqa.synth.scenes import render_scene
from vrqa.training.learners import learner_class

pytestmark = pytest.mark.xdist_group("docs")
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOT_RUN = re.compile(
    r"^pip |^make test|^python -m benchmarks|WANDB=online|^vrqa dashboard"
)  # these need more than a test has
SMALL = {"views.width": 64, "views.viewport": 28, "views.frames": 2, "training.epochs": 1, "seeds": 1, "workers": 1}
STAND_INS = {
    "/data/koniq,/data/tid2013,ratings.csv": "koniq.csv,tid2013.csv,live.csv",
    "/data/set": "ratings.csv",
    "/data/VRVQW": "ratings.csv",
    "learn ratings.csv": "learn photographs.csv",
    "my-model": "learned",
    "timesteps=50000": "timesteps=100",
}


def blocks(page):
    return re.findall(r"```(python|sh|yaml)\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def workspace(stills, scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    table = pd.read_csv(stills / "manifest.csv")
    table["path"] = [str(stills / path) for path in table["path"]]
    table.to_csv(folder / "ratings.csv", index=False)
    for name, part in (("koniq", table[:15]), ("tid2013", table[15:30]), ("live", table[30:])):
        part.to_csv(folder / f"{name}.csv", index=False)
    for name in ("musiq", "niqe", "other_tool"):
        table.assign(prediction=6 - table["level"])[["path", "prediction"]].to_csv(folder / f"{name}.csv", index=False)
    votes = [
        {"file": row.path, "votes": [row.mos], "scene": row.source, "genre": row.category} for row in table.itertuples()
    ]
    (folder / "ratings.json").write_text(json.dumps(votes))
    scene = render_scene("Forest", 0, 1024)
    encode(folder / "clip.mp4", [np.ascontiguousarray(scene[160:340, at : at + 320]) for at in range(0, 20, 2)])
    shutil.copy(shutil.copytree(scenes / "City", folder / "PANORAMAS") / "City0.png", folder / "panorama.jpg")
    photographs = []
    for index in range(30):
        blur = 0.3 + index * 7 % 30 / 8
        picture = Image.fromarray(render_scene("City", index, 1024)[128:384, :256]).filter(
            ImageFilter.GaussianBlur(blur)
        )
        picture.save(folder / f"photo{index}.png")
        photographs.append(
            {"path": f"photo{index}.png", "mos": 100 - 22 * blur, "projection": "flat", "stereo": "mono"}
        )
    pd.DataFrame(photographs).to_csv(folder / "photographs.csv", index=False)
    (folder / "renders").mkdir()
    shutil.copy(folder / "clip.mp4", folder / "renders")
    for page in PAGES:
        for _, code in blocks(page):
            if name := re.match(r"# (\w+\.py)\n", code):
                (folder / name[1]).write_text(code)
    settings = {"data": str(folder / "ratings.csv"), "out": folder / "results/mine", "methods": "seqft,derpp,asal"}
    run_benchmark("cl", QUICK | settings | {"seeds": 2})
    for name in ("live", "koniq"):
        shutil.copytree(folder / "results/mine", folder / "results" / name)
    return folder


def arguments_of(line):
    """Those that reach `vrqa`, through the Makefile where the line begins with make."""
    for name, stand_in in STAND_INS.items():
        line = line.replace(name, stand_in)
    tool, *words = shlex.split(line, comments=True)
    if tool == "make":
        command = ["make", "-s", "-f", ROOT / "Makefile", "-o", "install", r"VRQA=printf '%s\n'", *words]
        alone = {"PATH": os.environ["PATH"]}  # `make test ARGS=…` passes its variables on
        words = subprocess.run(command, check=True, capture_output=True, text=True, env=alone).stdout.splitlines()
    return words


def made_quick(words, out):
    if words[0] == "synth":
        return [*words[:2], str(out), *words[3:], "--width=192", "--files_per_panorama=1", "--fps=1"]
    if words == ["report"]:
        return [*words, "results/mine"]  # and not its two copies
    if words[0] not in ("benchmark", "sweep"):
        return words
    defaults = {"data": "ratings.csv"} | ({} if "--profile=paper" in words else {"encoder.names": "filters"})
    defaults |= {"methods": {"scan": "rl-scaniqa"}.get(words[1], "asal")} if words[0] == "benchmark" else {}
    place = {} if "--out=runs/mine" in words else {"out": out}
    return [*words[:2], *as_flags(defaults), *words[2:], *as_flags(SMALL | place)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_run(page, workspace, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(workspace)
    monkeypatch.setattr(sys, "path", sys.path[:])
    names = {"frames": render_scene("City", 0, 256)[None]}
    assert blocks(page), "every page has an example"
    for number, (language, code) in enumerate(blocks(page)):
        if language == "python":
            exec(code, names)
        elif language == "yaml":
            assert make_plan("cl", {"data": "ratings.csv"}, Study.checked(yaml.safe_load(code))).methods
        else:
            for place, line in enumerate(line for line in code.splitlines() if not NOT_RUN.search(line)):
                status = main(made_quick(arguments_of(line), tmp_path / f"{number}-{place}"))
                assert status in ((0, 3) if "--fail-under" in line else (0,)), f"{line}\n{capsys.readouterr().err}"


def test_the_settings_page_names_every_setting():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/settings.md").read_text().split("## Each")[0], re.MULTILINE)
    named = set()
    for row in rows:
        first, *others = re.findall(r"`([\w.]+)`", row)
        named |= {first, *(first.rpartition(".")[0] + name if name[0] == "." else name for name in others)}
    leaves = {name for name in Settings.setting_names() if name.count(".") < 3}
    groups = {name.rpartition(".")[0] for name in leaves}
    whole = {name for name in leaves if name.rpartition(".")[0] not in ("optimizer", "scheduler", "callbacks")} - groups
    assert whole - named == {"options"} and set(Launch.model_fields) <= named


@pytest.mark.parametrize("benchmark", ["cl", "scan"])
def test_the_settings_page_gives_every_option_with_its_default(benchmark):
    lines, layers = (ROOT / "docs/settings.md").read_text().splitlines(), Layers(benchmark, {})
    for name, row in layers.chosen_rows().items():
        (settings,) = layers.method(name, row).trials
        starts = ("| Scanpath", "| Their") if benchmark == "scan" else "| "
        said = " ".join(
            line for line in lines if line.startswith(starts) and (benchmark == "scan" or f"`{name}`" in line[:30])
        )
        for option, value in flatten(learner_class(settings).Options.build(settings.options).plain()).items():
            assert f"`{option}` {str(value).lower().removesuffix('.0')}" in said


def test_choices_that_flags_and_yaml_have_their_own_words_for_can_be_typed():
    layers = Layers(
        "scan", parse_flags(["--head.scan.reference=none", "--views.augment=None"]) | yaml.safe_load("wandb: off")
    )
    assert (layers.shared().head.scan.reference, layers.shared().views.augment, layers.launch.wandb) == (
        "none",
        "none",
        "off",
    )
