"""Each method's defining property."""

import dataclasses

import numpy as np
import pytest
import torch
from support import clips_of, plain_trainer, sessions_of, teach, toy_course, toy_learner

from vrqa.continual.memory import ReplayMemory, evenly_by_score
from vrqa.continual.methods.asal import ASAL, key_frames
from vrqa.continual.methods.derpp import DERpp
from vrqa.continual.methods.ewc import EWC
from vrqa.continual.methods.feature_replay import FeatureReplay
from vrqa.continual.methods.lwf import LwF
from vrqa.continual.methods.magr import MAGR, graph_loss
from vrqa.continual.methods.magrpp import MAGRpp
from vrqa.continual.methods.mer import MER
from vrqa.continual.methods.ncfscil import NCFSCIL
from vrqa.continual.methods.ridge import Ridge
from vrqa.continual.methods.si import SI
from vrqa.continual.methods.slca import SLCA
from vrqa.continual.methods.topic import TOPIC, anchor_loss, hard_triplet_loss
from vrqa.data.datamodule import SessionDataModule
from vrqa.data.splits import Session
from vrqa.joint.learner import Batch, Learner
from vrqa.media.distortions import noise
from vrqa.models.quality import QualityModel
from vrqa.models.specs import ModelSpec
from vrqa.settings.layers import Layers
from vrqa.settings.schema import Settings
from vrqa.spec import find_conf, read_yaml
from vrqa.synth.scenes import render_scene
from vrqa.training.learners import build_learner

METHODS = [SI, EWC, LwF, MER, DERpp, TOPIC, NCFSCIL, SLCA, MAGR, MAGRpp, ASAL, FeatureReplay]
NO_NOISE = {"loss.reparameterise": False}


def batch_of(learner, items):
    clips = learner.course.clips.take(items)
    return Batch(clips, learner.scores_of(items), learner.model.features(clips), learner.model(clips)[0])


def snapshot(module):
    return {name: value.clone() for name, value in module.state_dict().items()}


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("kind", METHODS)
def test_each_method_differs_from_seqft(tmp_path, kind):
    plain, own = (teach(toy_learner(tmp_path, method, **NO_NOISE), tmp_path) for method in (Learner, kind))
    assert (plain - own).abs().max() > 1e-4


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (EWC, {"strength": 0}),
        (LwF, {"alpha": 0, "warm_up": False}),
        (DERpp, {"alpha": 0, "beta": 0}),
        (TOPIC, {"strength": 0}),
        (SLCA, {"backbone_lr": 1, "align": False}),
        (ASAL, {"alpha": 0, "beta": 0}),
    ],
)
def test_without_its_extras_a_method_is_seqft(tmp_path, kind, options):
    plain = teach(toy_learner(tmp_path, **NO_NOISE), tmp_path)
    torch.testing.assert_close(teach(toy_learner(tmp_path, kind, options=options, **NO_NOISE), tmp_path), plain)


class Killed(Exception):
    pass


@pytest.mark.parametrize("kind", [Learner, *METHODS])
def test_a_run_stopped_after_every_epoch_ends_as_an_unbroken_one(tmp_path, kind):
    settings = {"sessions": 2, "training.epochs": 2}
    unbroken = teach(toy_learner(tmp_path, kind, **settings), tmp_path)
    reached, resumed = [-1], None

    def kill(row):
        if row["step"] > reached[-1] + 1:  # the epoch before is saved by now
            reached.append(row["step"] - 1)
            raise Killed

    while resumed is None:
        learner = toy_learner(tmp_path, kind, **settings)
        torch.manual_seed(len(reached))
        try:
            resumed = teach(learner, tmp_path, kill, interval=0)
        except Killed:
            continue
    assert len(reached) > 3 and torch.equal(resumed, unbroken)


@pytest.mark.parametrize("kind", METHODS)
def test_each_method_keeps_something_of_the_base_session(tmp_path, kind):
    """So in the first session it already differs from a twin that was given the same model without the base."""
    results = []
    for knows_base in (True, False):
        learner = toy_learner(tmp_path, kind, sessions=2, **NO_NOISE)
        base, first = sessions_of(learner)
        learner.course.base, learner.course.sessions = base.session, [first.session]
        plain_trainer().fit(learner, base)
        learner.progress.knows_base = knows_base
        plain_trainer().fit(learner, first)
        results.append(learner.predict(np.arange(24))[0])
    assert (results[0] - results[1]).abs().max() > 1e-6


def test_the_base_has_an_equal_share_of_the_memory(tmp_path):
    learner = toy_learner(tmp_path, ASAL)
    stream = sessions_of(learner)
    learner.course.base = learner.course.sessions.pop(0)
    for session in stream:
        plain_trainer().fit(learner, session)
    assert [int(torch.isin(learner.memory["scores"], part).sum()) for part in learner.course.scores.split(12)] == [
        4
    ] * 3


def test_a_phase_that_freezes_the_backbone_leaves_its_batch_norm_alone(tmp_path):
    learner, states = fine_tuning(tmp_path, LwF, {}), []
    learner.recipe = learner.recipe.changed({"training.epochs": 1})
    teach(learner, tmp_path, lambda row: states.append(snapshot(learner.model.backbone)))
    assert same(states[0], states[1]) and not same(states[1], states[2])


def test_every_session_trains_and_restarts_its_schedule_on_one_step_axis(tmp_path):
    rows = []
    teach(toy_learner(tmp_path), tmp_path, rows.append)
    assert [row["step"] for row in rows] == list(range(9))
    assert [row["lr"] for row in rows] == pytest.approx([3e-3, 3e-3, 0.75 * 3e-3] * 3)


def test_the_score_is_sampled_in_training_and_is_the_mean_at_test_time(tmp_path):
    learner, items = toy_learner(tmp_path), np.arange(6)
    gaussian, scores = learner.model(learner.course.clips.take(items)), learner.scores_of(items)
    assert learner.train().task_loss(gaussian, scores) != learner.task_loss(gaussian, scores)
    assert torch.equal(learner.predict(items)[0], gaussian[0])


def test_the_quadratic_penalty_is_zero_at_the_anchor_and_quadruples(tmp_path):
    learner = toy_learner(tmp_path, SI)
    teach(learner, tmp_path)
    learner.start_session()
    penalties = []
    for _ in range(3):
        penalties.append(learner.penalty().item())
        for weight in learner.model.parameters():
            weight.data += 0.1
    assert penalties[0] == 0 and penalties[1] > 0 and penalties[2] == pytest.approx(4 * penalties[1], rel=1e-4)


def test_the_fisher_is_per_item_as_worked_by_hand_for_a_linear_model(tmp_path):
    learner = toy_learner(tmp_path, EWC, model={"head": {"kind": "linear", "neck": 0}})
    first, second = learner.model.head.layers
    items = learner.session.train
    inputs = learner.course.clips.take(items).mean(1)
    residuals = learner.predict(items)[0] - learner.scores_of(items)
    gradients = 2 * residuals[:, None, None] * second.weight.T * inputs[:, None]
    with learner.evaluating():
        learner.end_session()
    expected = ((-(residuals**2)).exp()[:, None, None] * gradients**2).mean(0)
    torch.testing.assert_close(learner.importance[: first.weight.numel()], expected.flatten())


def test_the_fisher_pass_and_prediction_leave_batch_norm_alone(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (12, 2, 1, 32, 64, 3), dtype=np.uint8)
    toy, settings = toy_learner(tmp_path, sessions=1), Settings.build({"encoder": {"frozen": False, "depth": 1}})
    model = QualityModel(ModelSpec(encoder=settings.encoder, clip_shape=pixels.shape[1:]), pretrained=False)
    learner = EWC(model, settings)
    learner.enter(toy_course(clips_of(tmp_path, pixels), toy.course.scores, [toy.session], settings), toy.session)
    before = snapshot(model)
    learner.predict(np.arange(12))
    with learner.evaluating():
        learner.end_session()
    assert learner.training and same(before, model.state_dict()) and learner.importance.any()


def test_lwfs_teacher_is_fixed_and_agrees_with_a_fresh_copy(tmp_path):
    learner, teachers = toy_learner(tmp_path, LwF, sessions=2), []
    teach(learner, tmp_path, lambda row: teachers.append(snapshot(learner.teacher)))
    assert same(teachers[-3], teachers[-1]) and not same(teachers[-1], learner.model.state_dict())
    assert learner.extra_loss(batch_of(learner, np.arange(6))) > 0
    learner.start_session()
    assert learner.extra_loss(batch_of(learner, np.arange(6))) == 0


def test_mer_with_no_meta_rate_never_moves(tmp_path):
    learner = toy_learner(tmp_path, MER, options={"gamma": 0})
    before = snapshot(learner.model)
    teach(learner, tmp_path)
    assert same(before, learner.model.state_dict()) and learner.memory.offered == 36


def test_derpp_keeps_the_prediction_made_at_insertion(tmp_path):
    learner, stored = toy_learner(tmp_path, DERpp, **{"memory.size": 500}), []
    teach(learner, tmp_path, lambda row: stored.append(learner.memory["predictions"].clone()))
    assert torch.equal(stored[-1][: len(stored[0])], stored[0])
    assert not torch.allclose(learner.model(learner.memory["clips"])[0], stored[-1])


def test_topics_anchors_vanish_for_an_unchanged_backbone(tmp_path):
    learner = toy_learner(tmp_path, TOPIC, sessions=1)
    teach(learner, tmp_path)
    now = learner.model.features(learner.memory["clips"]).mean(1)
    assert anchor_loss(now, learner.memory["features"]).item() == pytest.approx(0, abs=1e-6)
    points, classes = torch.tensor([[0.0], [1], [1.5]]), torch.tensor([0, 0, 1])
    assert hard_triplet_loss(points, classes).item() == pytest.approx(0.8 / 3, abs=1e-5)


def test_ncfscils_prototypes_are_orthonormal_and_attract_their_bins(tmp_path):
    learner = toy_learner(tmp_path, NCFSCIL)
    torch.testing.assert_close(learner.prototypes @ learner.prototypes.T, torch.eye(10))
    features = learner.prototypes[[0, 5, 9], None]
    assert learner.prototype_loss(features, torch.tensor([1.0, 3.1, 5])).item() == pytest.approx(0, abs=1e-9)
    assert learner.prototype_loss(features, torch.tensor([5.0, 1, 3.1])).item() == pytest.approx(0.5, abs=1e-6)


def test_slcas_alignment_trains_only_the_head_from_fewer_items_than_dimensions(tmp_path):
    learner, states = toy_learner(tmp_path, SLCA, sessions=2), []
    teach(
        learner, tmp_path, lambda row: states.append((snapshot(learner.model.backbone), snapshot(learner.model.head)))
    )
    assert same(states[-4][0], states[-1][0]) and not same(states[-4][1], states[-1][1])
    draws = torch.stack([learner.draw()[20:, -1] for _ in range(200)])
    scores = learner.scores_of(learner.session.train)
    assert abs(draws.mean() - scores.mean()) < 0.05 and abs(draws.std() - scores.std()) < 0.05


def test_magrs_graph_loss_ignores_scale_and_vanishes_when_angles_equal_gaps():
    scores = torch.tensor([1.0, 1.5, 2.2, 3.9])
    features = torch.stack([scores.cos(), scores.sin()], dim=1)
    assert graph_loss(features, scores, 2).item() == pytest.approx(0, abs=1e-5)
    assert graph_loss(7 * features, scores.roll(1), 2).item() == pytest.approx(
        graph_loss(features, scores.roll(1), 2).item(), rel=1e-3
    )
    assert graph_loss(features, scores.roll(1), 2) > 0.1


def test_score_ordered_sampling_spans_the_scores():
    scores = torch.tensor([4.0, 1, 5, 2, 3])
    assert scores[evenly_by_score(scores, 3)].tolist() == [1, 3, 5]


def test_key_frames_take_the_strongest_frame_of_each_shot():
    shots = torch.eye(3)[[0, 0, 0, 1, 1, 2, 2]] * torch.tensor([1.0, 1.2, 1, 1, 1.1, 1.1, 1])[:, None]
    assert key_frames(shots[None], 3).tolist() == [[1, 4, 5]]


def test_asal_stores_key_frames_only_and_its_adapter_learns_to_rebuild(tmp_path):
    learner = toy_learner(tmp_path, ASAL, options={"beta": 1})
    teach(learner, tmp_path)
    assert learner.memory["clips"].shape == (12, 3, 8)
    assert learner.mixing[0].argmax() == 0 and learner.mixing[-1].argmax() == 2


@pytest.mark.parametrize("kind", [MER, DERpp, ASAL])
def test_replay_remembers_the_first_session_better_than_seqft(tmp_path, kind):
    def first_session_correlation(method, **options):
        learner = toy_learner(tmp_path, method, options=options, **{"training.epochs": 12, "memory.size": 36})
        return np.corrcoef(teach(learner, tmp_path)[:12], learner.course.scores[:12])[0, 1]

    assert (
        first_session_correlation(kind, **({"beta": 0.001} if kind is ASAL else {}))
        > first_session_correlation(Learner) + 0.1
    )


def fine_tuning(folder, kind, options):
    """The paper profile's recipe on a ResNet's first stage, and two sessions of noisy pans."""
    rng, sigmas = np.random.default_rng(0), np.resize([0, 10, 20, 30, 45, 60], 12)
    scenes = [noise(render_scene("City", index, 64), sigma, rng) for index, sigma in enumerate(sigmas)]
    pixels = np.array([[[np.roll(scene, 9 * step, 1)[:, :32]] for step in range(5)] for scene in scenes])
    shallow = {"encoder": {"depth": 1, "pseudocylindrical": False}, "training": {"epochs": 10, "session_lr": 1e-3}}
    recipe = Settings.build(read_yaml(find_conf("profile", "paper")), shallow, {"options": options})
    sessions = [Session(str(at), np.arange(6) + 6 * at, np.arange(0), np.arange(0)) for at in range(2)]
    course = toy_course(clips_of(folder, pixels), 5 - sigmas / 15, sessions, recipe, is_continual=True)
    return build_learner(kind, recipe, SessionDataModule(course, sessions[0]))


def test_asals_features_do_not_collapse_under_the_paper_profile(tmp_path):
    def spread_over_frames(kind, **options):
        teach(learner := fine_tuning(tmp_path, kind, options), tmp_path)
        return learner.features_of(np.arange(12)).std(1).mean()

    layers = Layers("cl", {"profile": "paper", "methods": "asal"})
    (settings,) = layers.method("asal", layers.chosen_rows()["asal"]).trials
    assert (
        spread_over_frames(ASAL, **settings.options)
        > 0.7 * spread_over_frames(Learner)
        > spread_over_frames(ASAL, beta=1)
    )


def test_ridge_over_sessions_equals_ridge_on_their_union(tmp_path):
    streamed, joint = (toy_learner(tmp_path, Ridge, model={"head": {"kind": "ridge", "neck": 0}}) for _ in range(2))
    joint.course.sessions[:] = [dataclasses.replace(joint.session, train=np.arange(36))]
    torch.testing.assert_close(teach(streamed, tmp_path), teach(joint, tmp_path))


def test_a_reservoir_keeps_early_and_late_items_alike():
    torch.manual_seed(0)
    memory = ReplayMemory(300, value=torch.empty(()))
    memory.offer(value=torch.arange(3000.0))
    assert len(memory) == 300 and memory["value"].mean().item() == pytest.approx(1500, abs=150)
