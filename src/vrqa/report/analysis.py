"""Writes into a run folder what figures need from the media or a model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.manifold import TSNE
from torch import Tensor

from vrqa.data.cache import cached_clips
from vrqa.data.clips import Clips
from vrqa.data.views import sample_times
from vrqa.errors import VrqaError
from vrqa.media.complexity import spatial_and_temporal_information
from vrqa.media.files import open_media, read_media
from vrqa.models.checkpoint import load_model
from vrqa.models.hardware import pick_device
from vrqa.models.quality import QualityModel
from vrqa.models.specs import Scale
from vrqa.objectives.losses import score_loss
from vrqa.progress import progress, threaded
from vrqa.report.figures import featured_methods, has_other_loss
from vrqa.runs import REPEAT, Run
from vrqa.scanpath.drawing import draw_scanpaths
from vrqa.settings.recipe import Loss
from vrqa.sheets import write_csv
from vrqa.sphere.sampling import turn
from vrqa.storage import atomic

FILES_PER_CATEGORY = 24
MAX_ITEMS = 400
RADII = np.linspace(0, 0.5, 6)
DIRECTIONS = 5
DRAWN_PATHS = 3
THUMBNAIL_HEIGHT = 256


def analyse(run: Run, plugins: Sequence[str] = (), methods: Sequence[str] | None = None) -> None:
    """Analyse the first repeat of `methods`, importing only `plugins`. What exists already is kept."""
    folder = run.folder / "analysis"
    if links := [path for path in (folder, *folder.glob("*")) if path.is_symlink()]:
        raise VrqaError(f"{links[0]} is a link, and nothing is written through one")
    if not run.items["file"].map(lambda file: Path(file).is_file()).all():
        if not (folder / "siti.csv").exists():
            raise VrqaError(f"the media of {run.folder} are no longer where items.csv says")
        return
    for method in featured_methods(run, methods):
        if not (folder / method / "pictures.npz").exists() or has_other_loss(run, method):
            _analyse_method(run, method, folder / method, plugins)
    if not (folder / "siti.csv").exists():
        files = (
            run.items.drop_duplicates("file")
            .sample(frac=1, random_state=0)
            .groupby("category")
            .head(FILES_PER_CATEGORY)
        )
        measured = threaded(
            lambda file: spatial_and_temporal_information(open_media(Path(file))), files["file"].tolist()
        )
        spatial, temporal = zip(*progress(measured, "SI and TI", len(files)), strict=True)
        write_csv(folder / "siti.csv", files[["path", "category"]].assign(si=spatial, ti=temporal))


def _in_batches(clips: Clips, items: pd.DataFrame) -> list[Tensor]:
    return [clips.take(items.index[start : start + 8].to_numpy()) for start in range(0, len(items), 8)]


@torch.no_grad()
def _analyse_method(run: Run, method: str, folder: Path, plugins: Sequence[str]) -> None:
    repeat = run.first_repeat(method)
    settings, device = run.settings_of(method, *repeat), pick_device()
    model = load_model(run.job(method, *repeat) / "model", plugins).to(device)
    spec = model.spec
    augment = settings["training"]["augment"]
    clips = cached_clips(run.items, spec.views, spec.encoder, device, settings["precision"], augment)
    clips.device = device

    def of_repeat(table: pd.DataFrame) -> pd.DataFrame:
        return table[(table[REPEAT] == list(repeat)).all(axis=1)]

    def items_of(role: str, limit: int) -> pd.DataFrame:
        chosen = run.items[run.items["item"].isin(of_repeat(run.splits).query("role == @role")["item"])]
        if len(run.datasets) > 1:  # their scores share no axis
            chosen = chosen[chosen["dataset"] == run.datasets[0]["name"]]
        return chosen.sample(frac=1, random_state=0).head(limit)

    predictions = of_repeat(run.predictions[run.predictions["method"] == method]).set_index("item")
    tests = items_of("test", MAX_ITEMS).filter(regex="^(?!prediction$|std$)")
    tests = tests.join(predictions[["prediction", "std"]], on="item")
    by_quality = tests.sort_values("mos", ascending=not run.datasets[0]["lower_is_better"])
    cases = by_quality.iloc[[round(share * (len(tests) - 1)) for share in (0.03, 0.5, 0.97)]]
    write_csv(folder / "cases.csv", cases[["item", "mos", "prediction", "std", "fault_yaw", "fault_pitch"]])
    pictures = [_thumbnails(case) for _, case in cases.iterrows()]
    arrays = {f"case{index}": frames for index, frames in enumerate(pictures)}
    if traced := model.head.scanpaths(model.features(clips.take(cases.index.to_numpy(copy=True)))):
        paths, _, attention = (part[:, :DRAWN_PATHS].cpu().numpy() for part in traced)
        arrays["scanpaths"] = np.stack(
            [draw_scanpaths(frames[0], *walk) for frames, *walk in zip(pictures, paths, attention, strict=True)]
        )
    elif len(tests) > 3:
        features = torch.cat([model.features(batch).mean(1) for batch in _in_batches(clips, tests)]).cpu().numpy()
        x, y = TSNE(perplexity=min(30, (len(tests) - 1) / 3), random_state=0).fit_transform(features).T
        write_csv(folder / "tsne.csv", tests[["item", "category", "mos"]].assign(x=x, y=y))
        if list(model.parameters()):
            training, scale = items_of("train", len(run.items)), spec.scale
            if len(run.datasets) > 1:  # the model's scale is plain 1–5, onto which each dataset's labels were mapped
                scale = Scale.spanning(training["mos"], run.datasets[0]["lower_is_better"])
            training = training.head(MAX_ITEMS if spec.encoder.frozen else 24)
            scores = torch.tensor(scale.to_training(training["mos"].to_numpy()), dtype=torch.float32, device=device)
            losses = flatness(model, _in_batches(clips, training), scores, Loss.checked(settings["loss"]))
            write_csv(folder / "flatness.csv", losses.assign(own_loss=True))
    with atomic(folder / "pictures.npz") as scratch:
        np.savez_compressed(scratch, allow_pickle=False, **arrays)


def _thumbnails(item: pd.Series) -> np.ndarray:
    """The first, middle and last sampled frames, as the viewer starts them."""
    media = read_media(Path(item["file"]), item["projection"], item["stereo"] or None)
    times = (
        sample_times(media.duration if np.isnan(item["duration"]) else item["duration"], 7)[::3]
        if media.duration
        else [0]
    )
    if item["projection"] == "flat":
        return np.stack(
            list(media.frames(list(times), (THUMBNAIL_HEIGHT * media.width // media.height, THUMBNAIL_HEIGHT)))
        )
    frames = media.frames(list(times), (4 * THUMBNAIL_HEIGHT, 2 * THUMBNAIL_HEIGHT))
    return np.stack([turn(frame, item["yaw"], item["pitch"]) for frame in frames])


@torch.no_grad()
def flatness(model: QualityModel, batches: list[Tensor], scores: Tensor, terms: Loss) -> pd.DataFrame:
    """The run's score loss as each weight tensor moves in a random direction by a share of its own length."""
    generator, weights = torch.Generator().manual_seed(0), dict(model.named_parameters())
    rows = []
    for index in range(DIRECTIONS):
        noise = {name: torch.randn(weight.shape, generator=generator).to(weight) for name, weight in weights.items()}
        for radius in RADII:
            moved = {
                name: weight + radius * weight.norm() / noise[name].norm() * noise[name]
                for name, weight in weights.items()
            }
            predicted = torch.cat([torch.func.functional_call(model, moved, (batch,))[0] for batch in batches])
            rows.append({"direction": index, "radius": radius, "loss": float(score_loss(predicted, scores, terms))})
    return pd.DataFrame(rows)
