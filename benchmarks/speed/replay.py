"""Replay over a stream of cached features, beside a plain loop and Avalanche."""

import copy
import warnings
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.speed.courses import learner_on, teach
from benchmarks.speed.timing import Row, Setup, check_close, timed
from vrqa.continual.methods.feature_replay import FeatureReplay
from vrqa.data.clips import Clips
from vrqa.models.quality import QualityModel
from vrqa.objectives.agreement import srcc
from vrqa.objectives.losses import score_loss
from vrqa.settings.schema import Settings

SESSIONS, ITEMS, HELD_OUT, FRAMES, WIDTH = 5, 50, 200, 7, 3840  # the default stream, on ResNet-18's features
SETTINGS = Settings()
TRAINING, REPLAYED = SETTINGS.training, SETTINGS.memory.batch


class Sampling(nn.Module):
    """Our network, as one that gives a score."""

    def __init__(self, model: QualityModel) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).train()

    def forward(self, clips: Tensor) -> Tensor:
        mean, std = self.model(clips)
        return mean + std * torch.randn_like(std) if self.training else mean


def _loss(predicted: Tensor, scores: Tensor) -> Tensor:
    return score_loss(predicted, scores, SETTINGS.loss)


def _adam(network: nn.Module) -> torch.optim.Adam:
    return torch.optim.Adam(network.parameters(), TRAINING.session_lr, weight_decay=TRAINING.weight_decay, fused=True)


def _plain_loop(network: Sampling, clips: Tensor, scores: Tensor) -> Sampling:
    for start in range(0, SESSIONS * ITEMS, ITEMS):
        optimizer = _adam(network)
        for _ in range(TRAINING.epochs):
            for batch in (start + torch.randperm(ITEMS)).split(TRAINING.batch):
                parts = [batch, torch.randperm(start)[:REPLAYED]] if start else [batch]
                optimizer.zero_grad()
                sum(_loss(network(clips[part]), scores[part]) for part in parts).backward()
                optimizer.step()
    return network


def _with_avalanche(network: Sampling, clips: Tensor, scores: Tensor) -> Sampling:
    """Its DER takes only classes, so this is its replay, with room for every item as ours has here."""
    from avalanche.benchmarks import benchmark_from_datasets
    from avalanche.benchmarks.utils import AvalancheDataset
    from avalanche.training import Naive
    from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin

    warnings.filterwarnings("ignore", "Call to deprecated function")  # after the import, which turns these on
    sessions = zip(clips[: SESSIONS * ITEMS].split(ITEMS), scores.split(ITEMS), strict=False)
    tasks = torch.zeros(ITEMS, dtype=torch.long)
    stream = [AvalancheDataset([torch.utils.data.TensorDataset(*session, tasks)]) for session in sessions]
    strategy = Naive(
        model=network,
        optimizer=_adam(network),
        criterion=_loss,
        train_mb_size=TRAINING.batch,
        train_epochs=TRAINING.epochs,
        plugins=[ReplayPlugin(SESSIONS * ITEMS, batch_size_mem=REPLAYED)],
        evaluator=EvaluationPlugin(),
    )
    for experience in benchmark_from_datasets(train=stream).train_stream:
        strategy.train(experience)
    return network


def replay_rows(setup: Setup) -> Iterator[Row]:
    rng, count = np.random.default_rng(0), SESSIONS * ITEMS + HELD_OUT
    mos = np.linspace(1, 5, ITEMS)[rng.permutation(count) % ITEMS]
    features = mos[:, None, None] * rng.normal(0, 0.2, WIDTH) + rng.normal(size=(count, FRAMES, WIDTH))
    np.save(path := setup.folder / "features.npy", features.reshape(-1, WIDTH).astype(np.float32))
    cached = Clips([path], np.zeros(count, int), np.arange(count * FRAMES).reshape(count, 1, FRAMES))
    cached.keep(np.arange(count))
    clips, sessions = cached.take(np.arange(count)), np.arange(SESSIONS * ITEMS).reshape(SESSIONS, ITEMS)
    untrained = learner_on(FeatureReplay, SETTINGS, cached, mos, sessions)
    untrained.standardise()

    @torch.no_grad()
    def held_out_srcc(network: Sampling) -> float:
        return srcc(network.eval()(clips[-HELD_OUT:]), mos[-HELD_OUT:])

    ours_s, ours = timed(lambda: teach(learner_on(FeatureReplay, SETTINGS, cached, mos, sessions), setup.folder), 3)
    for name, peer, target in (("a-plain-loop", _plain_loop, 0.67), ("avalanche", _with_avalanche, 2)):
        peer_s, theirs = timed(lambda peer=peer: peer(Sampling(untrained.model), clips, untrained.course.scores), 3)
        note = check_close(held_out_srcc(Sampling(ours.model)), held_out_srcc(theirs), 0.05, "held-out SRCCs")
        yield Row(f"replay-against-{name}", ours_s, peer_s, target, note)
