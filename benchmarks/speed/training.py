"""Training steps and streams, beside plain PyTorch loops."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import timm
import torch
import torchvision
from torch import Tensor, nn

from benchmarks.speed.courses import learner_on, teach
from benchmarks.speed.timing import Row, Setup, check_close, scene, timed
from vrqa.continual.methods.asal import ASAL
from vrqa.continual.methods.ridge import Ridge
from vrqa.data.cache import cached_clips
from vrqa.data.clips import Clips
from vrqa.data.datamodule import SessionDataModule
from vrqa.data.manifest import make_dataset
from vrqa.joint.learner import Learner
from vrqa.media.encode import write_video
from vrqa.models.hardware import keep_freed_memory, uses_bf16
from vrqa.models.quality import frozen_encoder
from vrqa.objectives.agreement import srcc
from vrqa.objectives.losses import correlation_loss, error_loss
from vrqa.settings.layers import Layers
from vrqa.settings.schema import Settings
from vrqa.spec import find_conf, read_yaml
from vrqa.storage import cache_root

CPU = torch.device("cpu")
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
PAPER = Settings.build(read_yaml(find_conf("profile", "paper")))
STEPS = 5  # the heap grows in the first three
GPU_EPOCHS = 3  # so that `make check-gpu` ends within minutes


def _learner(kind: type[Learner], settings: Settings, clips: Clips, sessions: int, size: int) -> Learner:
    scores = 1 + 4 * np.random.default_rng(0).random(sessions * size)
    return learner_on(kind, settings, clips, scores, np.arange(sessions * size).reshape(sessions, size))


def _cached_frames(folder: Path, items: int) -> tuple[Clips, np.ndarray]:
    """Items of seven frames at 1024×512, drawn from 21."""
    picture = scene(1024)
    frames = np.stack([np.roll(picture, 40 * step, axis=1) for step in range(21)])
    np.save(folder / "frames.npy", frames[:, None])
    return Clips([folder / "frames.npy"], np.zeros(items, int), np.arange(items * 7).reshape(items, 1, 7) % 21), frames


class PlainModel(nn.Module):
    def __init__(self, layout: torch.memory_format = torch.contiguous_format) -> None:
        super().__init__()
        self.trunk, self.layout = torchvision.models.resnet18().to(memory_format=layout), layout
        self.trunk.load_state_dict(timm.create_model("resnet18.tv_in1k", pretrained=True).state_dict())
        self.trunk.fc = nn.Identity()
        self.head = nn.Sequential(nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 2))

    def features(self, clips: Tensor) -> Tensor:
        pictures = (clips.flatten(0, 1) / 255 - MEAN.to(clips.device)) / STD.to(clips.device)
        planes = pictures.permute(0, 3, 1, 2).contiguous(memory_format=self.layout)
        return self.trunk(planes).unflatten(0, clips.shape[:2])

    def loss(self, features: Tensor, scores: Tensor) -> Tensor:
        mean, log_variance = self.head(features).mean(1).T
        sampled = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        return correlation_loss(sampled, scores) + 0.05 * error_loss(sampled, scores)


def _against_fp32(learner: Learner) -> str:
    ours = learner.predict(np.arange(3))[0].cpu()
    learner.model.set_precision("fp32")
    return check_close(
        ours.numpy(), learner.predict(np.arange(3))[0].cpu().numpy(), 0.05, "predictions and our fp32 path's"
    )


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def fine_tuning_rows(setup: Setup) -> Iterator[Row]:
    """One step on three clips of seven frames at 1024×512. Every side keeps its freed memory, as our runner does."""
    keep_freed_memory()
    clips, frames = _cached_frames(setup.folder, 3)
    learner, is_native = _learner(Learner, PAPER, clips, 1, 3).train(), uses_bf16("auto", CPU)
    optimizer = learner.configure_optimizers()["optimizer"]
    loader = SessionDataModule(learner.course, learner.session).train_dataloader()
    ours_s, _ = timed(lambda: _descend(optimizer, learner.batch_loss(next(iter(loader)))), STEPS)
    note = _against_fp32(learner) if is_native else "no native bf16, so both sides run in fp32"

    def plain_seconds(read: Callable[[], np.ndarray], layout: torch.memory_format, bf16: bool, repeats: int) -> float:
        plain = PlainModel(layout)
        optimizer = torch.optim.Adam(plain.parameters(), 1e-4, fused=True)

        def step() -> None:
            with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
                features = plain.features(torch.from_numpy(read()).unflatten(0, (3, 7)))
            _descend(optimizer, plain.loss(features.float(), learner.course.scores))

        return timed(step, repeats)[0]

    layouts = {"channels-last": torch.channels_last, "planar": torch.contiguous_format}
    times = {name: plain_seconds(lambda: frames, layout, is_native, STEPS) for name, layout in layouts.items()}
    each = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in times.items())
    yield Row("fine-tuning-step", ours_s, min(times.values()), 1.3, f"{each}; {note}")
    if is_native:
        files = [str(setup.folder / f"frame{index}.png") for index in range(len(frames))]
        list(map(cv2.imwrite, files, frames))
        recipe_s = plain_seconds(lambda: np.stack(list(map(cv2.imread, files))), torch.contiguous_format, False, 2)
        yield Row("fine-tuning-step-against-the-fp32-recipe", ours_s, recipe_s, 4, note)


class TrunkEveryStep(Clips):
    """Frames from the cache, through the frozen trunk whenever they are asked for."""

    def __init__(self, frames: Clips, settings: Settings, shape: tuple[int, ...]) -> None:
        super().__init__(frames.paths, frames.entry_of_item, frames.rows)
        self.frames, self.shape = frames, shape
        self.encoder = frozen_encoder(settings.views, settings.encoder)

    def take(self, items: np.ndarray, jitter: bool = False) -> Tensor:
        pixels = self.frames.take(items)
        return torch.from_numpy(self.encoder.encode(pixels.flatten(0, 1).numpy())).unflatten(0, pixels.shape[:2])


def continual_rows(setup: Setup) -> Iterator[Row]:
    """ASAL on five sessions of eight items at 256×128, so that the peer ends within minutes."""
    settings = Settings.build({"views.width": 256})
    for index in range(10):
        picture = scene(256, index)
        write_video(setup.folder / f"short{index}.mp4", (np.roll(picture, step, axis=1) for step in range(30)), 2)
    rows = [(f"short{index}.mp4", yaw, seconds) for index in range(10) for yaw in (0, 150) for seconds in (7, 15)]
    table = pd.DataFrame(rows, columns=["path", "yaw", "duration"])
    items = make_dataset(
        "", table.assign(mos=table.index, projection="equirectangular", stereo="mono"), setup.folder, "", ""
    ).items

    def stream(clips: Clips) -> Tensor:
        return teach(_learner(ASAL, settings, clips, 5, 8), setup.folder).predict(np.arange(40))[0]

    def ours() -> Tensor:
        shutil.rmtree(cache_root() / "features", ignore_errors=True)
        return stream(cached_clips(items, settings.views, settings.encoder, CPU))

    def peer() -> Tensor:
        frames = cached_clips(items, settings.views, settings.encoder.changed({"frozen": False}), CPU)
        return stream(
            TrunkEveryStep(frames, settings, cached_clips(items, settings.views, settings.encoder, CPU).shape)
        )

    (ours_s, mine), (peer_s, theirs) = timed(ours, 2), timed(peer)
    yield Row("continual-method", ours_s, peer_s, 10, check_close(mine.numpy(), theirs.numpy(), 0.05, "predictions"))


def session_rows(setup: Setup) -> Iterator[Row]:
    """Two sessions of 50 clips under the small profile, from frames in memory. The sector ridge encodes them too."""
    layers, frames = Layers("cl", {"profile": "small", "methods": "asal,sector-ridge"}), 5
    asal, ridge = (layers.method(*row).trials[0] for row in layers.chosen_rows().items())
    pixels = np.stack(
        [[np.roll(one, 9 * step, 1)] for one in map(partial(scene, 256), range(100)) for step in range(frames)]
    )
    rows = np.arange(len(pixels)).reshape(-1, 1, frames)

    def taught(kind: type[Learner], settings: Settings, values: np.ndarray) -> Learner:
        np.save(path := setup.folder / "session.npy", values)
        return teach(_learner(kind, settings, Clips([path], np.zeros(len(rows), int), rows), 2, 50), setup.folder)

    encoder = frozen_encoder(ridge.views, ridge.encoder)
    ours_s, learner = timed(lambda: taught(Ridge, ridge, encoder.encode(pixels)), 2)
    keep_freed_memory()
    peer_s, _ = timed(lambda: taught(ASAL, asal, pixels))
    if (fit := srcc(learner.predict(np.arange(len(rows)))[0], learner.course.scores)) < 0.5:
        raise AssertionError(f"the ridge has not learned its items: SRCC {fit:.2f}")
    yield Row("sector-ridge-sessions", ours_s, peer_s, 20, f"SRCC {fit:.2f} on the items that it learned")


def _plain_asal(plain: PlainModel, clips: Clips, scores: Tensor, epochs: int) -> None:
    """Frames wait in host memory, and go to the GPU batch by batch."""
    mixing = torch.zeros(7, 3, device="cuda", requires_grad=True)
    memory: list[int] = []
    for session in np.arange(250).reshape(5, 50):
        optimizer = torch.optim.Adam([*plain.parameters(), mixing], 1e-4, weight_decay=5e-4)
        for _ in range(epochs):
            for batch in np.array_split(np.random.default_rng().permutation(session), 17):
                features = plain.features(clips.take(batch)[:, :, 0].cuda())
                loss = (
                    plain.loss(features, scores[batch])
                    + (features - mixing.softmax(1) @ features[:, ::3]).norm(dim=(1, 2)).sum()
                )
                if memory:
                    old = np.random.default_rng().choice(memory, 2, replace=False)
                    loss = loss + plain.loss(
                        mixing.softmax(1) @ plain.features(clips.take(old)[:, ::3, 0].cuda()), scores[old]
                    )
                _descend(optimizer, loss)
        memory += list(session[:10])
    torch.cuda.synchronize()


def gpu_rows(setup: Setup) -> Iterator[Row]:
    if not torch.cuda.is_available():
        yield Row.missing("gpu-asal-five-sessions", 3, "no GPU")
        return
    device = torch.device("cuda", 0)
    on_host, on_device = (_cached_frames(setup.folder, 250)[0] for _ in range(2))
    on_host.keep(np.arange(250))

    def ours() -> Learner:
        return teach(
            _learner(ASAL, PAPER.changed({"training.epochs": GPU_EPOCHS}), on_device, 5, 50).to(device), setup.folder
        )

    ours_s, learner = timed(ours)
    peer_s, _ = timed(lambda: _plain_asal(PlainModel().cuda(), on_host, learner.course.scores.cuda(), GPU_EPOCHS))
    yield Row("gpu-asal-five-sessions", ours_s, peer_s, 3, f"{torch.cuda.get_device_name()}; {_against_fp32(learner)}")
