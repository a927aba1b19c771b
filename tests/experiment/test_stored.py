"""What earlier releases wrote still opens. A folder under tests/stored is named after its format version."""

from pathlib import Path

import pytest

import vrqa
from vrqa.report import Run, compare, tables_of
from vrqa.synth.scenes import render_scene

STORED = Path(__file__).parents[1] / "stored"


def test_a_stored_run_gives_the_tables_that_it_was_written_with():
    run = Run(STORED / "run-1")
    assert tables_of(run)[-1].markdown() == (run.folder / "tables.md").read_text(encoding="utf-8")
    assert compare([run], resamples=5).cells.loc["ridge", "SRCC ↑"] == "0.500"


@pytest.mark.parametrize(("model", "then"), [("run-1/runs/ridge/seed-0", 1.57841), ("scan-1", 3.21967)])
def test_a_stored_checkpoint_scores_as_it_did(model, then):
    rating = vrqa.score(
        render_scene("Forest", 0, 128), "equirectangular", "mono", model=STORED / model, precision="fp32"
    )
    assert rating.score == pytest.approx(then, abs=2e-3)
