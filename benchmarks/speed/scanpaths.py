"""The environment, PPO and scanpath scoring."""

from collections.abc import Iterator

import gymnasium
import numpy as np
import torch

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
from vrqa.settings.layers import Layers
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


def _model(encoder: EncoderSpec, panorama: np.ndarray, **scan: object) -> tuple[QualityModel, np.ndarray]:
    packed = frozen_encoder(VIEWS, encoder).encode(render(panorama, VIEWS, is_flat=False)[None])
    torch.manual_seed(0)
    head = {"kind": "scan", "neck": 0, "scan": scan}
    model = QualityModel(
        ModelSpec.build({"views": VIEWS.plain(), "encoder": encoder.plain(), "head": head, "clip_shape": packed.shape})
    )
    model.standardise(lambda: torch.from_numpy(packed)[None])
    return model, packed


def ppo_rows(setup: Setup) -> Iterator[Row]:
    """Both take 40 rollouts of 64 episodes, with four PPO epochs over each whole rollout, on the step reward."""
    from benchmarks.speed.recurrent_ppo import recurrent_ppo, sampled_path

    panorama, rollouts = scene(1024), 40
    model, packed = _model(EncoderSpec(names=["filters"], front=False), panorama)
    np.save(setup.folder / "viewports.npy", packed)
    count = 8 * rollouts
    clips = Clips([setup.folder / "viewports.npy"], np.zeros(count, int), np.zeros((count, 1, 1), int))
    options = {"paths": 8, "rewards": {"step": 1, "set": 0, "task": 0}}
    parts = model.spec.model_dump(include={"views", "encoder", "head"})
    settings = Settings.build(parts, {"training": {"epochs": 1, "batch": 8, "session_lr": 1e-3}, "options": options})
    course = (settings, clips, np.linspace(1, 5, count), np.arange(count)[None])
    ours_s, learner = timed(lambda: teach(learner_on(ScanLearner, *course), setup.folder), 3)
    envs = gymnasium.make_vec(ID, ENVIRONMENTS, data=panorama, rewards=learner.options.rewards)
    peer_s, agent = timed(lambda: recurrent_ppo(envs, STEPS).learn(rollouts * ENVIRONMENTS * STEPS), 3)

    env = gymnasium.make(ID, data=panorama, rewards=learner.options.rewards)

    def earned(path: np.ndarray) -> float:
        env.reset()
        return sum(env.step(action)[1] for action in path)

    ours = earned(learner.head.eval().trace(clips.take(np.arange(1))).paths[0, 0].numpy())
    at_random = np.mean(list(map(earned, np.random.default_rng(0).integers(32, size=(20, STEPS)))))
    if ours <= at_random:
        raise AssertionError("the policy earns no more than random paths")
    sizes = [sum(weight.numel() for weight in policy.parameters()) for policy in (learner.head.policy, agent.policy)]
    note = f"our path earns {ours:.1f}, theirs {earned(sampled_path(agent, env)):.1f}, a random one {at_random:.1f}"
    yield Row("ppo", ours_s, peer_s, 3, f"{sizes[0]} and {sizes[1]} weights; {note}")


def glance_rows(setup: Setup) -> Iterator[Row]:
    """The rows `glance` and `all-viewports` score one panorama. Each score is checked against the benchmark's path."""
    panorama, layers = scene(1024), Layers("scan", {"data": "own", "methods": "glance,all-viewports"})
    seconds, notes = [], []
    for name, row in layers.chosen_rows().items():
        (settings,) = layers.method(name, row).trials
        model, packed = _model(settings.encoder, panorama, **settings.head.scan.plain())
        save_model(setup.folder / name, model.eval())
        scorer = Scorer(setup.folder / name, device="cpu")
        taken, rated = timed(lambda scorer=scorer: scorer.assess_source(panorama, "equirectangular", "mono"), 25)
        seconds.append(taken)
        notes.append(check_close(rated[0].score, model(torch.from_numpy(packed)[None])[0].item(), 0.01, "scores"))
    yield Row("glance-against-32-once", *seconds, 2.5, notes[0])


def scan_scoring_rows(setup: Setup) -> Iterator[Row]:
    panorama, spec = scene(1024), EncoderSpec(names=["vit_small_patch14_dinov2.lvd142m"], front=False)
    model, _ = _model(spec, panorama)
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
