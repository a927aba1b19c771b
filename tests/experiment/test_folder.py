"""What a run folder accepts, and what commands leave alone."""

import io
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import wandb
from safetensors.torch import load_file, save_file
from support import QUICK, as_flags

from vrqa.cli import main
from vrqa.errors import VrqaError
from vrqa.experiment import benchmark
from vrqa.experiment.sweeps import start_hosted_sweep
from vrqa.models.pretrained import SHIPPED_TRUNKS
from vrqa.settings.schema import Study
from vrqa.storage import read_json, write_json, write_text

pytestmark = pytest.mark.xdist_group("runs")
STORED = Path(__file__).parents[1] / "stored"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def ridge(data, out, **settings):
    return benchmark.run_benchmark("jt", QUICK | {"data": str(data), "out": out, "methods": "ridge"} | settings)


@pytest.fixture
def received(tmp_path):
    return shutil.copytree(STORED / "run-1", tmp_path / "mail/run")


@pytest.mark.parametrize(
    ("name", "text"), [("runs/ridge/seed-0/trials/mine.txt", "mine"), ("notes.txt", ""), ("run.json", '{"format": 1}')]
)
@pytest.mark.parametrize("command", [["benchmark", "jt", "--methods=ridge"], ["sweep", "lambda"]])
def test_a_folder_that_is_no_run_is_refused_untouched(stills, tmp_path, capsys, command, name, text):
    write_text(tmp_path / name, text)
    before = contents(tmp_path)
    assert main([*command, *as_flags(QUICK | {"data": stills, "out": tmp_path})]) == 1
    assert "a vrqa run" in capsys.readouterr().err and contents(tmp_path) == before


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("compare", "comparison.md"),
        ("compare", "comparison.tex"),
        ("report", "report.html"),
        ("report", "1-run/predictions.pdf"),
    ],
)
def test_a_command_replaces_its_own_output_but_not_the_users(received, tmp_path, command, name):
    write_text(tmp_path / "mine" / name, "### My notes\n")
    before = contents(tmp_path)
    assert main([command, str(received), f"--out={tmp_path}/mine"]) == 1 and contents(tmp_path) == before
    assert [main([command, str(received), f"--out={tmp_path}/new"]) for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("file", ["run.json", "predictions.csv"])
@pytest.mark.parametrize("name", ["../../x", "..", "x/y"])
def test_a_received_run_cannot_name_a_path_as_a_method(received, tmp_path, capsys, file, name):
    write_text(received / file, (received / file).read_text().replace("ridge", name))
    before = contents(tmp_path)
    assert main(["report", str(received), f"--out={tmp_path}/report"]) == 1
    assert f"names a method {name!r}" in capsys.readouterr().err and contents(tmp_path) == before


def test_a_report_writes_through_no_link_of_a_received_run(received, tmp_path, capsys):
    (tmp_path / "elsewhere").mkdir()
    (received / "analysis").symlink_to(tmp_path / "elsewhere")
    assert main(["report", str(received), f"--out={tmp_path}/report"]) == 0
    assert "is a link" in capsys.readouterr().err and not contents(tmp_path / "elsewhere")


def test_a_run_keeps_the_precision_that_auto_first_meant(stills, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(benchmark, "_precision_here", lambda plan: "fp32")
    first = ridge(stills, None)
    monkeypatch.setattr(benchmark, "_precision_here", lambda plan: "bf16")
    continued = ridge(stills, None, seeds=2)
    assert continued.folder == first.folder and continued.record["settings"]["precision"] == "fp32"
    assert continued.settings_of("ridge", 1)["precision"] == "fp32"
    with pytest.raises(VrqaError, match=r"precision \(fp32 → bf16\)"):
        ridge(stills, first.folder, precision="bf16")


def test_a_folder_that_says_auto_and_lacks_later_settings_continues(stills, tmp_path):
    path = ridge(stills, tmp_path).folder / "run.json"
    write_text(path, re.sub('"(fp32|bf16)"', '"auto"', path.read_text()))
    record = read_json(path)
    del record["settings"]["loss"]["rank"]
    write_json(path, record)
    assert len(ridge(stills, tmp_path, seeds=2).results) == 2
    with pytest.raises(VrqaError, match=r"loss\.rank \(0\.0 → 1\.0\)"):
        ridge(stills, tmp_path, **{"loss.rank": 1})


def test_a_run_refuses_encoder_weights_that_changed(stills, tmp_path):
    """The file belongs to a row, so the settings that all rows share do not notice it."""
    weights = shutil.copy(SHIPPED_TRUNKS["fidelity"], tmp_path / "trunk.safetensors")
    row = {"like": "ridge", "settings": {"encoder": {"names": ["fidelity"], "weights": [str(weights)]}}}

    def run(seeds):
        flags = QUICK | {"data": str(stills), "out": tmp_path / "out", "seeds": seeds, "views.width": 192}
        return benchmark.run_benchmark("jt", flags, Study.checked({"rows": {"mine": row}}))

    run(1)
    save_file({name: tensor * 2 for name, tensor in load_file(weights).items()}, weights)
    with pytest.raises(VrqaError, match="other weights of fidelity"):
        run(2)
    shutil.copy(SHIPPED_TRUNKS["fidelity"], weights)
    assert len(run(2).results) == 2


def test_each_point_of_a_hosted_sweep_has_a_folder_below_out(stills, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep1")
    folders = [ridge(stills, tmp_path, **{"head.ridge.strength": value}).folder for value in (1, 3, 1)]
    assert folders[0] == folders[2] != folders[1] and {folder.parent for folder in folders} == {tmp_path}


def test_a_hosted_sweep_leaves_each_agent_its_own_python(monkeypatch):
    sent, started = {}, []
    monkeypatch.setattr(wandb, "sweep", lambda sweep, project: sent.update(sweep) or "sweep1")
    monkeypatch.setattr(os, "execve", lambda *arguments: started.extend(arguments))
    start_hosted_sweep("lambda", ["--out=results/mine"])
    assert sent["command"][1] == "${interpreter}" and sent["command"][-1] == "--out=results/mine"
    assert Path(shutil.which("python", path=started[2]["PATH"])).parent == Path(sys.executable).parent


def test_redirected_output_is_utf8_under_any_locale(received, monkeypatch):
    folder = received.rename(received.with_name(os.fsdecode(b"caf\xe9")))
    record = read_json(folder / "run.json")
    record["datasets"][0]["name"] = folder.name
    write_json(folder / "run.json", record)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["compare", str(folder), str(STORED / "run-1")]) == 0
    assert main(["report", str(folder), f"--out={folder}/report"]) == 0
    printed = sys.stdout.buffer.getvalue().decode("utf-8")
    assert "SRCC ↑" in printed and r"caf\udce9/ridge" in printed


def test_tables_are_written_again_only_when_they_would_differ_or_are_missing(stills, tmp_path):
    flags, tables = QUICK | {"data": str(stills), "out": tmp_path, "methods": "ridge"}, tmp_path / "tables.md"
    benchmark.run_benchmark("jt", flags)
    written = tables.stat().st_mtime_ns
    benchmark.run_benchmark("jt", flags)
    assert tables.stat().st_mtime_ns == written
    for change, word in (({"seeds": 2}, "2 seeds"), ({"seeds": 2, "aggregate": "median"}, "Median")):
        benchmark.run_benchmark("jt", flags | change)
        assert word in tables.read_text()
    tables.unlink()
    benchmark.run_benchmark("jt", flags | change)
    assert "Median" in tables.read_text()
