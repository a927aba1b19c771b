import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import RNG, encode, real_data

import vrqa
from vrqa.cli import main
from vrqa.data.datasets import load_dataset
from vrqa.data.provenance import has_seen, is_complete
from vrqa.errors import VrqaError
from vrqa.experiment.learning import learn
from vrqa.media.distortions import blend, blur, downscale, jpeg, noise, patch_mask
from vrqa.media.layout import Layout, ProjectedMedia
from vrqa.media.picture import Frames
from vrqa.models.checkpoint_files import write_checkpoint
from vrqa.models.encoder import Encoder
from vrqa.models.pretrained import SHIPPED_TRUNKS
from vrqa.models.ridge import StreamingRidge
from vrqa.scoring import sampling
from vrqa.scoring.items import assess_items
from vrqa.scoring.predictors import WEIGHTS, ViewportModelSpec
from vrqa.sphere.geometry import separation, spiral
from vrqa.synth.generate import read_panorama
from vrqa.synth.scenes import render_scene

SCENE = render_scene("Forest", 0, 1024)
SPHERE = ("equirectangular", "mono")


def light_model(folder, strength=1.0):
    """A model of the shipped kind on the filter bank, which has learned that noise is bad."""
    rng = np.random.default_rng(0)
    spec = ViewportModelSpec.build({"size": 64, "encoder": {"names": ["filters"], "front": False}})
    sigmas = np.repeat([0, 10, 20, 40], 6)
    eyes = (
        ProjectedMedia(Frames(noise(render_scene("Forest", index, 512), sigma, rng)[None]), Layout(*SPHERE))
        for index, sigma in enumerate(sigmas)
    )
    views = np.concatenate([next(sampling.sample_viewports(one, 64, 0)).views[::4] for one in eyes])
    ridge = StreamingRidge(48, strength)
    ridge.update(
        torch.from_numpy(Encoder(spec.encoder).encode(views[:, None])),
        torch.tensor(4.5 - sigmas / 16).repeat_interleave(16),
    )
    write_checkpoint(folder, ridge.posterior().arrays(), {"kind": "viewport", "spec": spec.plain()})
    return folder


@pytest.fixture(scope="module")
def light(tmp_path_factory):
    return light_model(tmp_path_factory.mktemp("light"))


def save(path, pixels):
    Image.fromarray(pixels).save(path)
    return str(path)


def test_paths_arrays_and_tensors_give_one_score(light, tmp_path):
    scorer = vrqa.Scorer(light)
    planes = torch.from_numpy(SCENE).permute(2, 0, 1)
    sources = (save(tmp_path / "a.png", SCENE), tmp_path / "a.png", SCENE, planes, planes[None] / 255)
    assert {scorer.score(source).score for source in sources} == {vrqa.score(SCENE, model=light).score}
    for bad in (planes.float(), planes[0], torch.full((3, 64, 64), torch.nan)):
        with pytest.raises(VrqaError):
            scorer.score(bad)


def test_worst_gives_the_place_and_time_of_a_distortion(light, tmp_path):
    centre = np.array([100, 25])
    distorted = blend(SCENE, noise(SCENE, 60, RNG), patch_mask(512, 1024, *centre, 40))
    assert separation(centre, np.array([(worst := vrqa.score(distorted, model=light).worst).yaw, worst.pitch])) < 40
    frames = [noise(SCENE, 40, RNG) if 10 <= index < 15 else SCENE for index in range(20)]
    rating = vrqa.score(encode(tmp_path / "a.mp4", frames, options={"preset": "ultrafast"}), model=light)
    assert 1 <= rating.worst.time < 1.5 and [score < 3.3 for score in rating.timeline.values()] == [
        0,
        0,
        0,
        0,
        1,
        1,
        0,
        0,
    ]


def test_both_eyes_count(light):
    scorer, bad = vrqa.Scorer(light), noise(SCENE, 30, RNG)
    halfway = (scorer.score(SCENE).score + scorer.score(bad, *SPHERE).score) / 2
    assert scorer.score(np.vstack([SCENE, bad]), "equirectangular", "top-bottom").score == pytest.approx(
        halfway, abs=0.1
    )


def test_the_views_cover_the_sphere_once_a_cycle_and_stay_inside_a_half_sphere():
    def centres(projection, frames, fast=False):
        eyes = ProjectedMedia(Frames(np.stack([SCENE] * frames)), Layout(projection, "mono"))
        return np.concatenate([moment.centres for moment in sampling.sample_viewports(eyes, 32, eyes.duration, fast)])

    still = centres("equirectangular", 1)
    probes = spiral(5000, sampling.MAX_PITCH_DEG)
    gaps = separation(probes[:, None], still).min(1)
    # The band's rim has views on one side only, which widens the largest gap there to 22.2°.
    assert gaps[abs(probes[:, 1]) < 65].max() < 21 and gaps.max() < 22.5
    assert sorted(map(tuple, centres("equirectangular", 3))) == sorted(map(tuple, still))
    halves = [{*map(tuple, centres("equirectangular", frames, fast=True))} for frames in (1, 3)]
    assert len(halves[0]) == 32 and halves[0] == halves[1] < {*map(tuple, still)}
    assert abs(centres("180", 1)[:, 0]).max() < 90


def test_a_batch_reports_a_broken_file_and_scores_the_rest(light, tmp_path, capsys):
    save(tmp_path / "good.png", SCENE)
    save(tmp_path / "flat.jpg", SCENE[100:400, :400])
    (tmp_path / "broken.mp4").write_text("not a video")
    assert main(["score", str(tmp_path), f"--model={light}", "--format=json"]) == 1
    out, err = capsys.readouterr()
    rows = json.loads(out)
    assert (
        [row["projection"] for row in rows] == ["flat", "equirectangular"]
        and "broken.mp4" in err
        and err.count("\n") == 1
    )
    assert all(
        1 <= row["score"] <= 5 and row["std"] > 0 and {"yaw", "pitch", "time"} <= set(row["worst"]) for row in rows
    )


def test_the_gate_has_its_own_exit_status(light, tmp_path, capsys):
    good, bad = save(tmp_path / "good.png", SCENE), save(tmp_path / "bad.png", noise(SCENE, 40, RNG))
    options = [f"--model={light}", "--fail-under=3,5", "--format=csv", "--projection=equirectangular"]
    assert [main(["score", path, *options]) for path in (good, bad)] == [0, 3]
    assert capsys.readouterr().out.startswith("path,score,std,projection,stereo,model,")


def test_the_report_is_self_contained_and_keeps_names_as_text(light, tmp_path):
    path = encode(tmp_path / "<script>&.mp4", [SCENE] * 5, options={"preset": "ultrafast"})
    assert main(["score", str(path), f"--model={light}", f"--report={tmp_path}/a.html"]) == 0
    page = (tmp_path / "a.html").read_text()
    assert "<script" not in page and "http:" not in page and "<polyline" in page
    assert page.count('src="data:image/jpeg') == page.count("src=") == 5
    assert main(["score", str(path), f"--report={path}"]) == 1 and path.read_bytes()[4:8] == b"ftyp"


def test_help_loads_no_numpy_and_the_default_model_no_torch_or_download(tmp_path):
    script = f"""
import sys, vrqa.cli
vrqa.cli.build_parser().format_help()
assert not {{"torch", "numpy", "pandas"}} & set(sys.modules)
assert vrqa.cli.main(["score", {save(tmp_path / "a.png", SCENE[:300, :400])!r}]) == 0
assert not {{"torch", "pandas", "scipy", "huggingface_hub"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture
def ratings(tmp_path):
    """Raters who mind blur, on a scale of 0 to 100."""
    sigmas = np.resize([0.3, 0.8, 1.5, 3], 30)
    paths = [f"{index}.png" for index in range(len(sigmas))]  # relative, because the split is drawn from them
    for index, sigma in enumerate(sigmas):
        save(tmp_path / paths[index], blur(render_scene("Forest", index, 512), sigma, RNG))
    pd.DataFrame({"path": paths, "mos": 90 - 25 * sigmas, "projection": "equirectangular"}).to_csv(
        tmp_path / "ratings.csv", index=False
    )
    return tmp_path / "ratings.csv"


def errors(table):
    return table.cells["RL2E ↓"].astype(float)


def test_learning_improves_held_out_ratings_and_keeps_what_was_known(ratings, tmp_path):
    # The ridge's penalty has a floor, under which 24 ratings would move a model that has 384 only a little.
    light = light_model(tmp_path / "light", 1 / 600)
    with pytest.raises(VrqaError, match="--scale"):
        learn(ratings, light, tmp_path / "new")
    with pytest.raises(VrqaError, match="look inverted"):  # to a model that knows only noise, blur is good
        learn(ratings, light, tmp_path / "new", (0, 100))
    before, after = errors(learn(ratings, light, tmp_path / "new", (0, 100), lower_is_better=False))
    assert after < 0.5 * before
    (record,) = json.loads((tmp_path / "new/model.json").read_text())["trained_on"]["learned"]
    figures = record["cross_validated"]
    assert record["ratings"] == 24 and figures["before"]["srcc"] < 0 < figures["after"]["srcc"]
    learned, scene = vrqa.Scorer(tmp_path / "new"), render_scene("Forest", 99, 512)
    assert learned.score(scene, *SPHERE).score > learned.score(noise(scene, 30, RNG), *SPHERE).score + 1
    with pytest.raises(VrqaError, match="exists already"):
        learn(ratings, light, tmp_path / "new", (0, 100))


def test_learning_saves_nothing_from_shuffled_or_too_few_ratings(ratings, tmp_path):
    light, table = light_model(tmp_path / "light", 1 / 600), pd.read_csv(ratings)
    shuffled = table.assign(mos=np.random.default_rng(0).permutation(table["mos"]))
    for rows, cause in ((shuffled, "no better"), (table[:4], "rate at least")):
        rows.to_csv(ratings, index=False)
        with pytest.raises(VrqaError, match=cause):
            learn(ratings, light, tmp_path / "new", (0, 100), lower_is_better=False)
        assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("name", ["learned-viewport-1", "learned-checkpoint-1", "run-1/runs/ridge/seed-0", "scan-1"])
def test_a_rehearsal_gives_what_learning_would_and_changes_nothing(name):
    scorer, scores = (
        vrqa.Scorer(Path(__file__).parents[1] / "stored" / name, precision="fp32"),
        np.array([1.0, 5, 2]),
    )
    scenes = [render_scene("Forest", index, 128) for index in range(4)]
    *taught, asked = (scorer.assess_source(scene, *SPHERE)[0] for scene in scenes)
    (rehearsed,) = scorer.predictor.rehearse(taught, scores, [asked])
    assert scorer.assess_source(scenes[-1], *SPHERE)[0].score == asked.score != rehearsed
    scorer.predictor.learn(taught, scores)
    assert scorer.assess_source(scenes[-1], *SPHERE)[0].score == pytest.approx(rehearsed, abs=1e-4)


@pytest.mark.xdist_group("runs")
@pytest.mark.parametrize(
    ("run", "method"), [("continual_run", "asal"), ("continual_run", "ridge"), ("scan_run", "random")]
)
def test_any_checkpoint_learns_twice_and_is_saved_as_measured(request, ratings, tmp_path, monkeypatch, run, method):
    monkeypatch.setattr("vrqa.experiment.learning._verdict", lambda *_: "")  # the same ratings again are no gain
    start = request.getfixturevalue(run).job(method, 0)
    learn(ratings, start, tmp_path / "once", (0, 100))
    learn(ratings, tmp_path / "once", tmp_path / "twice", (0, 100))
    first, second = (
        pd.read_csv(tmp_path / name / "held-out.csv").pivot(index="item", columns="method", values="prediction")
        for name in ("once", "twice")
    )
    assert (first["before"] != first["after"]).all()
    np.testing.assert_allclose(second["before"], first["after"], atol=1e-3)
    # These models see too few pixels to tell this blur, so only the error on the learned ratings is sure to fall.
    items = load_dataset(ratings).items
    taught = items[~items["item"].isin(pd.read_csv(tmp_path / "once/held-out.csv")["item"])]
    before, after, again = (
        sum(
            (one.score - 1 - mos / 25) ** 2
            for one, mos in zip(assess_items(vrqa.Scorer(model), taught), taught["mos"], strict=True)
        )
        for model in (start, tmp_path / "once", tmp_path / "twice")
    )
    assert again < after < before


def test_all_shipped_weights_take_under_25_mb():
    files = [*WEIGHTS.rglob("*.*"), *SHIPPED_TRUNKS["compact"].parent.iterdir()]
    assert sum(path.stat().st_size for path in files) <= 25e6


def test_the_default_model_scores_the_same_through_torch():
    view = SCENE[100:400, 200:700]
    through_torch = vrqa.Scorer()
    through_torch.predictor.encoder = Encoder(through_torch.predictor.spec.encoder)
    through_torch.predictor.encoder.precision = "fp32"
    assert through_torch.score(view, "flat", "mono").score == pytest.approx(
        vrqa.score(view, "flat", "mono").score, abs=1e-3
    )


def test_tiles_reach_every_pixel_and_a_small_photograph_keeps_its_size():
    picture = np.ascontiguousarray(SCENE[:300, :700])
    (moment,) = sampling.sample_viewports(
        ProjectedMedia(Frames(picture[None]), Layout("flat", "mono")), 256, 0, whole=True
    )
    assert len(moment.views) == 6
    np.testing.assert_array_equal(moment.views[[0, -1]], [picture[:256, :256], picture[-256:, -256:]])


def test_a_model_learned_from_the_default_keeps_its_hidden_layer(tmp_path):
    scorer, view = vrqa.Scorer(), SCENE[100:356, :256]
    before = scorer.assess_source(view, "flat", "mono")[0]
    scorer.predictor.learn([before], np.array([before.score - 1]))
    scorer.predictor.save(tmp_path)
    after = vrqa.Scorer(tmp_path).score(view, "flat", "mono").score
    assert (
        after == pytest.approx(scorer.score(view, "flat", "mono").score)
        and before.score - 1 < after < before.score - 0.1
    )


def test_the_default_model_on_a_night_scene_that_it_never_saw():
    trained_on = json.loads((WEIGHTS / "default/model.json").read_text())["trained_on"]["panoramas"]
    panorama = read_panorama(
        next(path for path in sorted(real_data("panoramas/Night").iterdir()) if path.stem not in trained_on)
    )
    clean, turned, damaged = (
        vrqa.score(picture).score for picture in (panorama, np.roll(panorama, 1234, 1), jpeg(panorama, 10, RNG))
    )
    assert clean > 3 and abs(turned - clean) < 0.05 and damaged < clean - 0.3


def test_sharpening_and_grain_earn_nothing_and_a_blurred_region_fails_the_gate():
    panorama = read_panorama(sorted(real_data("panoramas").glob("*/*.jpg"))[0])
    enlarged = downscale(panorama, 2, RNG)
    sharpened = cv2.addWeighted(enlarged, 2, cv2.GaussianBlur(enlarged, (0, 0), 1.5), -1, 0)
    plain, *retouched = (vrqa.score(picture).score for picture in (enlarged, sharpened, noise(sharpened, 4, RNG)))
    assert max(retouched) < plain + 0.05
    centre = np.array([60, -15])
    rating = vrqa.score(blend(panorama, blur(panorama, 5, RNG), patch_mask(2048, 4096, *centre, 40)))
    assert rating.score < 3 and [defect.kind for defect in rating.defects] == ["blur"]
    assert separation(centre, np.array([rating.worst.yaw, rating.worst.pitch])) < 40


def test_the_accurate_model_puts_a_sharp_photograph_above_its_blurred_copy():
    picture = np.asarray(Image.open(real_data("live-challenge/images/101.jpg")))
    assert vrqa.score(picture, model="accurate").score > vrqa.score(blur(picture, 3, RNG), model="accurate").score + 0.5


@pytest.mark.parametrize("name", ["default", "accurate"])
def test_a_shipped_model_knows_its_training_files_under_other_names(name, tmp_path):
    record = json.loads((WEIGHTS / name / "model.json").read_text())["trained_on"]
    assert is_complete(record)
    seen = np.asarray(Image.open(real_data("live-challenge/images/101.jpg")))
    paths = [save(tmp_path / "a.png", jpeg(seen, 30, RNG)), save(tmp_path / "b.png", SCENE[:, :512])]
    pd.DataFrame({"path": paths, "mos": [1, 2], "projection": "flat"}).to_csv(tmp_path / "ratings.csv", index=False)
    assert has_seen(record, load_dataset(tmp_path / "ratings.csv")).tolist() == [True, False]
