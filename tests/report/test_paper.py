"""Metrics, breakdowns, other tools' rows and `vrqa table`, on run folders that are written here."""

import io
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.stats
from made_runs import SESSIONS, made_run

from vrqa.cli import main
from vrqa.errors import VrqaError
from vrqa.report import Run, compare, paper_table, tables_of
from vrqa.report.measures import continual_metrics
from vrqa.report.results import check_request, write_results
from vrqa.settings.schema import Launch
from vrqa.sheets import write_csv


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    return made_run(tmp_path_factory.mktemp("stream"), "cl", orders=2, datasets=True)


@pytest.fixture(scope="module")
def folded(tmp_path_factory):
    return made_run(tmp_path_factory.mktemp("folded"), "jt", folds=2)


def spearman(rows):
    return scipy.stats.spearmanr(rows["prediction"], rows["mos"])[0]


def test_each_metric_is_scipys(folded):
    rows = folded.predictions.query("method == 'asal' and seed == 1 and fold == 1")
    x, y = rows["prediction"], rows["mos"]

    def logistic(x, top, bottom, middle, width):
        return bottom + (top - bottom) / (1 + np.exp(-(x - middle) / width))

    fitted = logistic(x, *scipy.optimize.curve_fit(logistic, x, y, [y.max(), y.min(), x.mean(), x.std()])[0])
    expected = [
        scipy.stats.kendalltau(x, y)[0],
        np.linalg.norm(x - y) / len(x) ** 0.5,
        scipy.stats.pearsonr(fitted, y)[0],
    ]
    found = folded.summary.query("method == 'asal' and seed == 1 and fold == 1 and subset == 'Overall'")
    np.testing.assert_allclose(found[["krcc", "rmse", "plcc_fitted"]].iloc[0], expected, atol=1e-5)


def test_transfer_by_hand(stream, tmp_path):
    ranked = {1: [0, 1, 2], 0.5: [0, 2, 1], -0.5: [1, 2, 0], -1: [2, 1, 0], None: [1, 1, 1]}
    matrix = {"untrained": [1, None, -0.5], "c": [0.5, 0.5, 1], "a": [1, 1, 1], "b": [-1, 0.5, 1]}
    rows = [
        ("m", 0, after, session, "test", mos, ranked[srcc][mos])
        for after, row in matrix.items()
        for session, srcc in zip("cab", row, strict=True)
        for mos in range(3)
    ]
    run = Run(shutil.copytree(stream.folder, tmp_path / "run"))
    columns = ["method", "seed", "after", "session", "role", "mos", "prediction"]
    write_csv(run.folder / "sessions.csv", pd.DataFrame(rows, columns=columns))
    expected = {
        "average_srcc": (-1 + 0.5 + 1) / 3,
        "forgetting": ((1 - -1) + (1 - 0.5)) / 2,
        "backward_transfer": ((-1 - 0.5) + (0.5 - 1)) / 2,
        "forward_transfer": ((0.5 - 0) + (1 - -0.5)) / 2,
    }
    assert continual_metrics(run).iloc[0][list(expected)].to_dict() == pytest.approx(expected)


def test_datasets_are_never_pooled(stream):
    each = stream.predictions.query("method == 'asal'").groupby(["seed", "order", "dataset"]).apply(spearman)
    cells = paper_table([stream], columns=["srcc", "rmse"], spread=False).cells.loc["asal"]
    assert cells["Overall", "SRCC ↑"] == f"{each.mean():.3f}" and ("Overall", "RMSE ↓") not in cells
    assert cells[SESSIONS[1], "SRCC ↑"] == f"{each[:, :, SESSIONS[1]].mean():.3f}"
    assert compare([stream], resamples=20).cells.loc["asal", "SRCC ↑"] == f"{each.mean():.3f}"
    orders = {table.key: table for table in tables_of(stream)}["srcc-by-order"].cells.loc["asal"]
    assert orders[" → ".join(SESSIONS[::-1])].startswith(f"{each[:, 1].mean():.3f} ± ")


def test_a_breakdown_and_the_median(folded):
    rows = folded.predictions.query("method == 'ridge'").merge(folded.items[["item", "level"]])
    each = rows.query("level == '02'").groupby(["seed", "fold"]).apply(spearman)
    table = paper_table([folded], columns=["srcc"], by=["level"], aggregate="median", digits=4)
    assert table.cells.columns.get_level_values(0).tolist() == ["02", "10", "Overall"]
    assert table.cells.loc["ridge", ("02", "SRCC ↑")] == f"{each.median():.4f} ± {each.std():.4f}"
    assert "Median ± standard deviation over 3 seeds × 2 folds" in table.notes[0] and " 0% leaked" in table.notes[0]
    with pytest.raises(VrqaError, match=r"no column 'levl'.* level"):
        check_request(folded.items, Launch(methods="asal", by="levl"))


def tool(run, path, **columns):
    """A perfect tool, whose scores fall as quality rises."""
    items = run.items
    quality = items["mos"].where(items.get("dataset", items["item"]) != SESSIONS[1], -items["mos"])
    pd.DataFrame({"File": "/data/" + items["path"], "Score": -quality, **columns})[::-1].to_csv(path, index=False)
    return path


def test_another_tools_predictions_are_rows_like_any(stream, tmp_path):
    file = tool(stream, tmp_path / "my tool.csv", direction="lower-is-better")
    launch = Launch(methods="asal", predictions=str(file), by="level", aggregate="median")
    run = write_results(Run(shutil.copytree(stream.folder, tmp_path / "run")), launch)
    file.unlink()
    assert (run.summary.query("method == 'my tool'")["srcc"] > 1 - 1e-9).all()
    tables = (run.folder / "tables.md").read_text()
    assert "| my tool | 1.000 ± 0.000 |" in tables and "SRCC ↑ by level" in tables and "Median ±" in tables
    assert "my tool: another tool's predictions. Its leak is not measured" in tables
    assert compare([run], resamples=20).title == "Differences from my tool"
    assert "| my tool | **1.000**" in paper_table([run]).markdown()


def test_a_table_that_lacks_a_tested_item_is_refused(folded, tmp_path, capsys):
    pd.read_csv(tool(folded, tmp_path / "tool.csv"))[1:].to_csv(tmp_path / "tool.csv", index=False)
    assert main(["table", str(folded.folder), f"--predictions={tmp_path}/tool.csv"]) == 1
    assert folded.items["path"].iloc[-1] in capsys.readouterr().err


def test_the_best_is_bold_and_the_second_underlined_in_each_columns_direction(stream, capsys):
    flags = ["--methods=DER++,seqft,asal,jt", "--columns=srcc,rl2e", "--by=", "--no-spread", "--label=tab:mine"]
    assert main(["table", str(stream.folder), "--format=latex", *flags]) == 0
    latex = capsys.readouterr().out
    body = latex.split("\\midrule\n")[1].split("\\bottomrule")[0].splitlines()
    assert [line.split(" $")[0] for line in body] == ["DER++", "Seq FT", "ASAL", "Joint training"]
    assert [(line.count(r"\textbf"), line.count(r"\underline")) for line in body] == [(0, 2), (0, 0), (2, 0), (0, 0)]
    assert r"\label{tab:mine}" in latex and "Labels: computed" in latex and "not ranked: Joint training" in latex


def test_csv_holds_numbers_and_replaces_only_its_own_file(folded, stream, tmp_path):
    command = [
        "table",
        str(folded.folder),
        str(stream.folder),
        "--columns=krcc",
        "--digits=6",
        f"--out={tmp_path}/t.csv",
    ]
    assert [main(command), main(command)] == [0, 0]
    table = pd.read_csv(io.StringIO((tmp_path / "t.csv").read_text()), index_col="Method")
    expected = folded.summary.query("method == 'asal' and subset == 'Overall'")["krcc"]
    assert table.loc["ASAL", ["made: KRCC", "made: KRCC sd"]].tolist() == pytest.approx(
        [expected.mean(), expected.std()], abs=1e-6
    )
    assert np.isnan(table.loc["Seq FT", "made: KRCC"])
    (tmp_path / "t.csv").write_text("path,mos\n")
    assert main(command) == 1 and (tmp_path / "t.csv").read_text() == "path,mos\n"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_and_fits_the_page(stream, folded, tmp_path):
    tables = [
        paper_table([stream], by=["order", "dataset"]),
        paper_table([folded]),
        compare([folded]),
        *tables_of(stream),
    ]
    body = "\\clearpage\n".join(table.latex() for table in tables)
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(preamble + "\n" + body + r"\end{document}", encoding="utf-8")
    log = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, text=True)
    assert log.returncode == 0 and "Overfull" not in log.stdout, log.stdout[-2000:]


def test_the_note_counts_the_seeds_of_the_rows_that_are_shown(tmp_path):
    summary = made_run(tmp_path, "jt").summary
    write_csv(tmp_path / "summary.csv", summary.query("method != 'ridge' or seed == 0"))
    for methods, said in (("asal", "over 3 seeds."), ("ridge", "One seed."), ("asal ridge", "over 1–3 seeds.")):
        assert paper_table([Run(tmp_path)], methods=methods.split()).notes[0].endswith(said)
