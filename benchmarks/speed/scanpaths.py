"""The environment, PPO and scanpath scoring."""

from collections.abc import Iterator

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import vrqa.scanpath  # noqa: F401
from benchmarks.speed.courses import learner_on, teach
from benchmarks.speed.timing import Row, Setup, check_close, scene, timed
from vrqa.data.clips import Clips
from vrqa.data.views import render
from vrqa.models.checkpoint import save_model
from vrqa.models.hardware import uses_bf16
from vrqa.models.quality import QualityModel, frozen_encoder
from vrqa.models.specs import EncoderSpec, ModelSpec, ViewSpec
from vrqa.scanpath.learner import ScanLearner
from vrqa.scoring.scorer import Scorer
from vrqa.settings.schema import Settings

ID, ENVIRONMENTS, STEPS = "vrqa/Viewport-v0", 64, 7
VIEWS = ViewSpec(kind="grid")


def environment_rows(setup: Setup) -> Iterator[Row]:
    actions = np.random.default_rng(0).integers(0, 32, (400, ENVIRONMENTS))

    def rewards(mode: str) -> tuple[float, np.ndarray]:
        env = gymnasium.make_vec(ID, ENVIRONMENTS, mode, data=scene(256), viewport=56)
        env.reset(seed=0)
        return timed(lambda: np.stack([env.step(step)[1] for step in actions]), 2)

    (ours_s, ours), (peer_s, theirs) = rewards("vector_entry_point"), rewards("sync")
    yield Row("vector-environment", ours_s, peer_s, 10, check_close(ours, theirs, 1e-6, "rewards"))


def _model(encoder: EncoderSpec, panorama: np.ndarray, width: int) -> tuple[QualityModel, np.ndarray]:
    packed = frozen_encoder(VIEWS, encoder).encode(render(panorama, VIEWS, is_flat=False)[None])
    torch.manual_seed(0)
    head = {"kind": "scan", "neck": 0, "scan.width": width}
    model = QualityModel(
        ModelSpec.build({"views": VIEWS.plain(), "encoder": encoder.plain(), "head": head, "clip_shape": packed.shape})
    )
    model.standardise(lambda: torch.from_numpy(packed)[None])
    return model, packed


def ppo_rows(setup: Setup) -> Iterator[Row]:
    """Both take 40 rollouts of 64 episodes, with four PPO epochs over each whole rollout, on the step reward."""
    panorama, rollouts = scene(1024), 40
    model, packed = _model(EncoderSpec(names=["filters"], front=False), panorama, 128)
    np.save(setup.folder / "viewports.npy", packed)
    count = 8 * rollouts
    clips = Clips([setup.folder / "viewports.npy"], np.zeros(count, int), np.zeros((count, 1, 1), int))
    options = {"paths": 8, "rewards": {"step": 1, "set": 0, "task": 0}}
    parts = model.spec.model_dump(include={"views", "encoder", "head"})
    settings = Settings.build(parts, {"training": {"epochs": 1, "batch": 8, "session_lr": 1e-3}, "options": options})
    learner = learner_on(ScanLearner, settings, clips, np.linspace(1, 5, count), np.arange(count)[None])
    ours_s, _ = timed(lambda: teach(learner, setup.folder))

    envs = make_vec_env(lambda: gymnasium.make(ID, data=panorama), ENVIRONMENTS)
    agent = PPO("MultiInputPolicy", envs, 3e-3, STEPS, ENVIRONMENTS * STEPS, 4, seed=0, device="cpu")
    peer_s, _ = timed(lambda: agent.learn(rollouts * ENVIRONMENTS * STEPS))
    sizes = [sum(weight.numel() for weight in policy.parameters()) for policy in (learner.head.policy, agent.policy)]
    # The two learn different paths from the same rewards, so the check is that ours improves on random ones.
    env, path = gymnasium.make(ID, data=panorama), learner.head.eval().trace(clips.take(np.arange(1))).paths[0, 0]
    earned = []
    for actions in (path.numpy(), *np.random.default_rng(0).integers(32, size=(20, STEPS))):
        env.reset()
        earned.append(sum(env.step(action)[1] for action in actions))
    if earned[0] <= np.mean(earned[1:]):
        raise AssertionError("the policy earns no more than random paths")
    note = f"a path earns {earned[0]:.1f}, and a random one {np.mean(earned[1:]):.1f}"
    yield Row("ppo", ours_s, peer_s, 5, f"{sizes[0]} and {sizes[1]} weights; {note}")


def scan_scoring_rows(setup: Setup) -> Iterator[Row]:
    panorama, spec = scene(1024), EncoderSpec(names=["vit_small_patch14_dinov2.lvd142m"], front=False)
    model, _ = _model(spec, panorama, 128)
    save_model(setup.folder / "scan-model", model.eval())
    scorer, plain = Scorer(setup.folder / "scan-model", device="cpu"), frozen_encoder(VIEWS, spec, "fp32")
    ours_s, rating = timed(lambda: scorer.score(panorama, "equirectangular", "mono"), 2)

    @torch.no_grad()
    def once() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        return model.head.trace(plain(torch.from_numpy(render(panorama, VIEWS, is_flat=False))[None])[None])

    once_s, (paths, scores, _) = timed(once)

    def every_visit() -> None:
        pixels = torch.from_numpy(render(panorama, VIEWS, is_flat=False))
        plain.glance(pixels[None])
        for path in paths[0]:
            plain.encode_viewports(pixels[path])

    note = check_close(rating.score, scores.mean().item(), 0.02, "scores")
    yield Row(
        "scanpath-scoring", ours_s, timed(every_visit)[0], 6 if uses_bf16("auto", torch.device("cpu")) else 3, note
    )
    yield Row("scanpath-scoring-against-32-once", ours_s, once_s, None, note)
