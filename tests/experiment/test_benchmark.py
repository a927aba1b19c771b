import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from support import QUICK, as_flags

from vrqa.cli import main
from vrqa.errors import VrqaError
from vrqa.experiment.benchmark import read_study, run_ablations, run_benchmark
from vrqa.experiment.plan import make_plan
from vrqa.report.tables import leaked_share
from vrqa.runs import Run
from vrqa.scoring.items import assess_items
from vrqa.scoring.scorer import Scorer
from vrqa.spec import CONF, read_yaml

pytestmark = pytest.mark.xdist_group("runs")
ROOT = Path(__file__).parents[2]


def test_the_files_hold_what_the_docs_promise(continual_run):
    run = continual_run
    assert run.predictions.columns[:7].tolist() == ["method", "seed", "item", "source", "subset", "mos", "prediction"]
    assert run.summary["subset"].unique().tolist() == ["7A", "7B", "7A&B", "15A", "15B", "15A&B", "Overall"]
    assert run.summary["method"].nunique() == 18 and run.record["format"] == 1
    assert (
        set(run.predictions["item"]) == set(run.splits.query("role == 'test'")["item"])
        and leaked_share(run.splits) == 0
    )
    asal = run.sessions.query("method == 'asal'")
    assert asal["after"].unique().tolist() == ["Others", "City", "Hall"]
    assert len(asal.groupby(["after", "session", "role"])) == 3 * 2 * 2 and (asal["std"] > 0).all()
    assert len(list(run.folder.glob("base/*/seed-0/model.json"))) == 1
    rows, summary = (
        run.predictions.query("method == 'asal'"),
        run.summary.query("method == 'asal' and subset == 'Overall'"),
    )
    assert summary["srcc"].item() == pytest.approx(scipy.stats.spearmanr(rows["prediction"], rows["mos"])[0], abs=1e-9)


def test_every_table_states_its_labels_sources_and_leak(continual_run, joint_run, scan_run):
    for run in (continual_run, joint_run, scan_run):
        for table in (run.folder / "tables.md").read_text().split("### ")[1:]:
            assert "Labels: computed" in table and "test sources" in table and "0% leaked" in table
            assert "pixel-blind" in table or table.startswith("Costs")
        assert "undefined for pixel-blind: constant predictions" in (run.folder / "tables.tex").read_text()


def test_the_paper_profiles_storage_is_counted(continual_run):
    stored = continual_run.results.set_index("method")["paper_bytes"]
    assert stored["asal"] == pytest.approx(50 * 3 * 1024 * 512 * 3, rel=1e-4) and stored["seqft"] == 0


def test_a_finished_run_prints_again_without_loading_torch(continual_run, videos):
    arguments = ["benchmark", "cl", *as_flags(QUICK | {"data": videos, "out": continual_run.folder})]
    script = (
        f"import sys; from vrqa.cli import main; assert main({arguments!r}) == 0; assert 'torch' not in sys.modules"
    )
    assert "derpp" in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("run_name", "method"),
    [
        ("continual_run", "asal"),
        ("continual_run", "ridge"),
        ("joint_run", "niqe"),
        ("scan_run", "rl-scaniqa"),
        ("scan_run", "glance"),
        ("scan_run", "entropy"),
    ],
)
def test_a_checkpoint_scores_files_as_its_benchmark_did(request, run_name, method):
    run = request.getfixturevalue(run_name)
    expected = run.predictions.query("method == @method and seed == 0").head(5)
    scorer = Scorer(run.job(method, 0))
    items = run.items.set_index("item").loc[expected["item"]].reset_index()
    scores = [scorer.on_scale(one.score) for one in assess_items(scorer, items)]
    np.testing.assert_allclose(scores, expected["prediction"], atol=2e-3)


def test_scoring_encodes_only_the_viewports_that_it_needs(scan_run):
    for method, encoded in (("glance", 8), ("random-8", 8), ("random-1x4", 32), ("rl-scaniqa", 32)):
        scorer, counts = Scorer(scan_run.job(method, 0)), []
        scorer.predictor.encoder.encoder.register_forward_pre_hook(
            lambda _, inputs, counts=counts: counts.append(len(inputs[0]))
        )
        assert scorer.score(scan_run.items["file"][0], "equirectangular", "mono").worst.yaw is not None
        assert sum(counts) == encoded == scan_run.predictions.query("method == @method")["encoded"].mean()


def jt(data, out, **settings):
    return run_benchmark("jt", QUICK | {"data": str(data), "out": out, "methods": "asal"} | settings)


def rewrite(folder, change):
    change(pd.read_csv(folder / "manifest.csv")).to_csv(folder / "manifest.csv", index=False)


def test_test_labels_change_no_prediction_even_when_tuning(own_stills, tmp_path):
    first = jt(own_stills, tmp_path / "a", tune=True, methods="asal,ridge")
    tested = first.splits.query("role == 'test'")["item"]
    rewrite(
        own_stills, lambda table: table.assign(mos=table["mos"].mask(table["path"].isin(tested), 99 - table["mos"]))
    )
    second = jt(own_stills, tmp_path / "b", tune=True, methods="asal,ridge")
    assert second.predictions["prediction"].equals(first.predictions["prediction"])
    for result in first.results.itertuples():
        assert len(result.trials) == 6 and result.val_srcc == max(result.trials.values())


def test_predictions_are_in_the_datasets_units_and_direction(own_stills, tmp_path):
    first = jt(own_stills, tmp_path / "a")
    rewrite(own_stills, lambda table: table.assign(mos=100 - 20 * table["mos"]).rename(columns={"mos": "dmos"}))
    np.testing.assert_allclose(
        jt(own_stills, tmp_path / "b").predictions["prediction"], 100 - 20 * first.predictions["prediction"], atol=0.01
    )


def test_changed_settings_or_data_neither_reuse_nor_overwrite(own_stills, tmp_path):
    before = jt(own_stills, tmp_path / "out").predictions
    with pytest.raises(VrqaError, match=r"loss\.error \(0\.05 → 0\.5\)"):
        jt(own_stills, tmp_path / "out", **{"loss.error": 0.5})
    with pytest.raises(VrqaError, match=r"options\.beta"):
        jt(own_stills, tmp_path / "out", **{"options.beta": 1})
    assert jt(own_stills, tmp_path / "out", seeds=2, methods="ridge").summary["method"].nunique() == 3
    first, second = sorted(own_stills.glob("City/*.png"))[:2]
    first.write_bytes(second.read_bytes())
    with pytest.raises(VrqaError, match="other settings or data: data"):
        jt(own_stills, tmp_path / "out")
    assert Run(tmp_path / "out").predictions.head(len(before))["prediction"][:5].equals(before["prediction"][:5])


def test_the_papers_protocol_leaks_and_the_control_shows_it(videos, tmp_path):
    run = jt(videos, tmp_path, protocol="paper")
    assert leaked_share(run.splits) > 0.9 and run.summary.query("method == 'pixel-blind'")["srcc"].notna().all()


def test_cross_set_tests_skip_the_places_that_trained(stills, videos, tmp_path):
    run = jt(stills, tmp_path, cross=str(stills / "manifest.csv"))
    assert set(run.sessions.query("role == 'cross'")["source"]) == set(run.splits.query("role == 'test'")["source"])
    left_out = (run.splits["role"] != "test").sum()
    assert (
        f"{left_out} items that show a training scene are left out; 0% leaked" in (tmp_path / "tables.md").read_text()
    )


def test_a_cross_set_of_copies_of_the_training_files_says_that_nothing_is_left(stills, own_stills, tmp_path):
    trained = jt(stills, tmp_path / "a", methods="ridge").splits.query("role == 'train'")["item"]
    rewrite(
        own_stills, lambda table: table[table["path"].isin(trained)].assign(source=lambda rows: "x" + rows["source"])
    )
    jt(stills, tmp_path / "b", methods="ridge", cross=str(own_stills))
    assert "training has seen all its sources" in (tmp_path / "b/tables.md").read_text()


def test_the_paper_profile_fine_tunes_the_pseudocylindrical_backbone(videos, tmp_path):
    small = {"views.width": 64, "views.frames": 2, "stream.max_train": 3, "stream.pretrain": False, "memory.size": 4}
    run = run_benchmark(
        "cl",
        small
        | {
            "data": str(videos),
            "out": tmp_path,
            "profile": "paper",
            "methods": "asal",
            "seeds": 1,
            "training.epochs": 1,
        },
    )
    parameters = run.results.set_index("method").loc["asal", "parameters"]
    assert parameters == pytest.approx(11.34e6, rel=1e-3)  # the paper's Table 4
    scorer, expected = Scorer(run.job("asal", 0)), run.predictions.query("method == 'asal'").iloc[0]
    (assessment,) = assess_items(scorer, run.items[run.items["item"] == expected["item"]])
    assert scorer.on_scale(assessment.score) == pytest.approx(expected["prediction"], abs=0.02)


@pytest.mark.parametrize("method", ["vsfa", "li", "mc360iqa", "rl-scaniqa"])
def test_rows_chosen_by_name_train(videos, tmp_path, method):
    """On the filter bank, to spare each row's own trunk."""
    study = read_study("losses").model_validate(
        {"rows": {"row": {"like": method, "settings": {"encoder.names": ["filters"]}}}}
    )
    run = run_benchmark(
        "jt", QUICK | {"data": str(videos), "out": tmp_path, "views.viewport": 28, "training.epochs": 1}, study
    )
    assert (
        run.predictions.query("method == 'row'")["prediction"].std() > 0
        and "is adapted" in (tmp_path / "tables.md").read_text()
    )


@pytest.mark.parametrize("benchmark", ["cl", "jt", "scan"])
@pytest.mark.parametrize("profile", ["default", "paper", "small"])
def test_all_trained_rows_resolve_and_have_the_same_tuning_budget(stills, benchmark, profile):
    rows = list(read_yaml(CONF / f"benchmark/{benchmark}.yaml")["rows"])
    plan = make_plan(benchmark, {"data": str(stills), "methods": rows, "tune": True, "profile": profile})
    assert len({len(method.trials) for method in plan.methods if method.name not in ("niqe", "formula", "base")}) == 1


def test_the_small_profile_is_the_papers_below_the_users_flags(videos, stills):
    flags = {"profile": "small", "methods": "seqft,asal,ridge,feature-replay", "training.batch": 5}
    plan = make_plan("cl", flags | {"data": str(videos)})
    seqft, asal, ridge, replay, _ = (method.trials[0] for method in plan.methods)
    assert not asal.encoder.frozen and asal.encoder.pseudocylindrical and asal.training.lr == 1e-4
    assert (asal.views.width, asal.training.batch, seqft.training.session_lr) == (256, 5, 3e-5)
    assert replay.encoder == ridge.encoder and replay.training.epochs == 15 and not plan.methods[1].adapted
    assert "plain replay" in make_plan("cl", flags | {"data": str(stills)}).methods[1].adapted
    (wen,) = make_plan("jt", {"data": str(videos), "profile": "small", "methods": "wen"}).methods
    assert (wen.trials[0].training.epochs, wen.trials[0].training.lr) == (4, 5e-5)


def test_every_ablation_runs_from_its_configuration(videos, stills, tmp_path):
    for path in sorted(CONF.glob("ablations/*.yaml")):
        study = read_study(path)
        data = (
            {"data": str(stills), "views.width": 192, "views.viewport": 32}
            if study.benchmark == "scan"
            else {"data": str(videos)}
        )
        (run,) = run_ablations([path.stem], QUICK | data | {"out": tmp_path})
        outcomes = run.predictions.groupby("method")["prediction"].sum().drop(["pixel-blind", "base"], errors="ignore")
        assert set(outcomes.index) == set(study.rows) and outcomes.nunique() >= 3


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--training.epocs=3", "training.epocs: no such setting"),
        ("--training.epochs=0", "greater than"),
        ("--methods=nonesuch", "no method"),
        ("--methods=os.path", "not a subclass"),
        ("--options.gamma=1", "no such setting"),
        ("--profile=nonesuch", "no profile"),
        ("--data=nowhere", "no such file"),
    ],
)
def test_bad_settings_give_one_line_and_leave_no_folder(stills, tmp_path, capsys, flag, cause):
    assert main(["benchmark", "jt", *as_flags(QUICK | {"data": stills, "out": tmp_path / "out"}), flag]) == 1
    message = capsys.readouterr().err
    assert cause in message and message.count("\n") == 1 and not (tmp_path / "out").exists()


def test_the_example_of_the_extending_page_runs(stills, tmp_path, monkeypatch):
    page = (ROOT / "docs/extending.md").read_text()
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(code)
    items = pd.read_csv(stills / "manifest.csv")
    ratings = [
        {"file": str(stills / row.path), "votes": [row.mos], "scene": row.source, "genre": row.category}
        for row in items.itertuples()
    ]
    (tmp_path / "ratings.json").write_text(json.dumps(ratings))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    command = re.search(r"```sh\nvrqa (benchmark cl .*?)\n", page).group(1).split()
    assert main([*command, *as_flags(QUICK | {"out": "out"})]) == 0
    totals = Run(tmp_path / "out").predictions.groupby("method")["prediction"].sum()
    assert totals["replay"] != totals["seqft"]
