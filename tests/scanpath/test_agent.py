import numpy as np
import pytest
import torch
from support import clips_of, teach, toy_course

from vrqa.data.datamodule import SessionDataModule
from vrqa.data.splits import Session
from vrqa.errors import VrqaError
from vrqa.models.checkpoint import empty_model
from vrqa.models.formula import FormulaHead
from vrqa.models.scan_policy import DISTANT, Observation, Policy, fixed_paths, gumbel
from vrqa.models.specs import ScanSpec
from vrqa.models.viewports import ViewportFeatures, less_band_median, with_surroundings
from vrqa.scanpath.environment import ViewportVectorEnv
from vrqa.scanpath.learner import ScanLearner, augmentation_loss, rank_loss
from vrqa.scanpath.ppo import PPO, collect, generalised_advantages, ppo_loss
from vrqa.settings.schema import Settings
from vrqa.spec import merge
from vrqa.sphere.geometry import GRID
from vrqa.training.learners import build_learner


def planted(folder, epochs, count=200, options=None, **scan):
    """One marked viewport of each picture holds its score. The others hold noise, and no step reward tells."""
    torch.manual_seed(0)
    best, scores = torch.randint(32, (count,)), 1 + 4 * torch.rand(count)
    viewports = torch.randn(count, 32, 4) * torch.tensor([0.1, 0.1, 1, 1])
    viewports[torch.arange(count), best, :2] = torch.stack([torch.ones(count), scores - 3], dim=1)
    survey = ViewportFeatures(
        viewports, viewports, torch.zeros(count, 4), torch.rand(count, 32), torch.zeros(count, 32, 32)
    )
    clips = clips_of(folder, survey.pack()[:, None].numpy())
    head = {"kind": "scan", "neck": 0, "scan": {"width": 16, "paths": 1, "steps": 2, "dropout": 0} | scan}
    training = {"epochs": epochs, "batch": 16, "lr": 3e-3, "lr_decay": 1, "weight_decay": 0}
    options = merge({"paths": 8, "rewards": {"step": 0, "set": 0}}, options or {})
    settings = Settings.build({"views.kind": "grid", "head": head, "training": training, "options": options})
    session = Session("joint", np.arange(count * 3 // 4), np.empty(0, int), np.empty(0, int))
    data = SessionDataModule(toy_course(clips, scores, [session], settings), session)
    learner = build_learner(ScanLearner, settings, data)
    learner.standardise()
    return learner, best


def test_ppo_finds_the_planted_viewport_of_unseen_pictures(tmp_path):
    learner, best = planted(tmp_path, epochs=20)
    rows, unseen = [], np.arange(150, 200)
    teach(learner, tmp_path, rows.append)
    paths = learner.head.eval().trace(learner.course.clips.take(unseen))[0]
    assert (paths[:, 0] == best[unseen, None]).any(1).float().mean() > 0.8  # chance is 0.06
    assert max(row["kl"] for row in rows) > 1e-4 and 0 < max(row["clip_fraction"] for row in rows) < 1


@pytest.mark.parametrize("rule", ["policy", "glance", "random"])
def test_a_stopped_run_resumes_to_the_same_predictions(tmp_path, rule):
    def stop(row):
        if row["epoch"]:
            raise InterruptedError

    unbroken = teach(planted(tmp_path, 2, 40, rule=rule, dropout=0.2)[0], tmp_path)
    with pytest.raises(InterruptedError):
        teach(planted(tmp_path, 2, 40, rule=rule, dropout=0.2)[0], tmp_path, stop, interval=0)
    assert torch.equal(teach(planted(tmp_path, 2, 40, rule=rule, dropout=0.2)[0], tmp_path), unbroken)


def test_inference_is_deterministic_and_ignores_the_rest_of_the_batch(tmp_path):
    learner, _ = planted(tmp_path, 1, 8, paths=15, steps=7)
    head, clips = learner.head.eval(), learner.course.clips.take(np.arange(8))
    paths = head.trace(clips)[0]
    assert torch.equal(head.trace(clips[5:6])[0][0], paths[5]) and len(paths[5].unique(dim=0)) > 10


def test_advantages_equal_the_backward_recursion():
    rewards, values = torch.randn(2, 7)
    expected, running = [], 0.0
    for step in reversed(range(7)):
        running = rewards[step] + 0.9 * (values[step + 1] if step < 6 else 0) - values[step] + 0.9 * 0.8 * running
        expected.insert(0, running)
    torch.testing.assert_close(
        generalised_advantages(rewards, values, PPO(discount=0.9, gae_lambda=0.8)), torch.stack(expected)
    )


def test_the_gru_gets_gradients_until_the_ratio_is_clipped():
    ppo = PPO(value=0, entropy=0)
    policy, scene = Policy(8, revisit=True), Observation(torch.randn(2, 1, 32, 8), torch.randn(2, 8))
    paths = policy.sample(scene, gumbel((2, 3, 4, 32)))
    episodes = collect(policy(scene, paths), torch.randn(2, 3, 4), ppo)
    overshot = episodes._replace(log_probabilities=episodes.log_probabilities - episodes.advantages.sign())
    for batch, is_clipped in ((episodes, False), (overshot, True)):
        loss, diagnostics = ppo_loss(policy(scene, paths), batch, ppo, progress=0)
        assert diagnostics["clip_fraction"] == is_clipped
        assert torch.autograd.grad(loss, policy.gru.weight_hh_l0)[0].any() != is_clipped


@pytest.mark.parametrize("revisit", [True, False])
def test_retracing_gives_the_probabilities_that_chose_the_path(revisit):
    torch.manual_seed(0)
    policy, scene = Policy(8, revisit), Observation(torch.randn(2, 3, 32, 8), torch.randn(2, 8))
    noise = 0.02 * gumbel((2, 5, 7, 32))
    paths = policy.sample(scene, noise)
    assert torch.equal((policy(scene, paths).log_probabilities + noise).argmax(-1), paths)
    assert revisit or (paths.sort().values.diff() > 0).all()


def test_the_policy_equals_its_formula_on_torchs_own_gru():
    torch.manual_seed(0)
    policy, scene = Policy(8, revisit=True), Observation(torch.randn(1, 1, 32, 8), torch.randn(1, 8))
    path, candidates = torch.tensor([3, 9, 3, 20]), scene.candidates[0, 0] + policy.place
    state = torch.cat([policy.gru(candidates[path[:3]])[0][-1], scene.overview[0]])
    logits = policy.attend((policy.query(state) + policy.key(candidates)).tanh())[:, 0]
    logits[[3, 9]] += policy.revisiting(state)
    walk = policy(scene, path[None, None])
    torch.testing.assert_close(walk.log_probabilities[0, 0, -1], logits.log_softmax(0))
    torch.testing.assert_close(walk.values[0, 0, -1], policy.critic(state)[0])


def test_the_fixed_rules_do_what_their_names_say():
    torch.manual_seed(0)
    noise, entropy = gumbel((1, 200, 7, 32)), torch.zeros(1, 1, 32)
    entropy[..., 12] = 6
    random, equator, guided = (fixed_paths(rule, entropy, noise)[0] for rule in ("random", "equator", "entropy"))
    assert all(len(path.unique()) == 7 for path in (*random, *equator, *guided))
    assert len(random.unique()) == 32 and equator.unique().tolist() == list(range(8, 24))
    assert (guided[:, 0] == 12).float().mean() > 0.9 and DISTANT[guided[:, :-1], guided[:, 1:]].float().mean() < 0.02
    assert fixed_paths("all", entropy, noise).flatten().tolist() == list(range(32))
    yaws, pitches = GRID[fixed_paths("zigzag", entropy, noise).flatten()].T
    assert np.diff(yaws).tolist() == [45] * 7 and pitches.tolist() == [22.5, -22.5] * 4


def test_the_augmentation_terms_by_hand():
    versions = list(torch.tensor([0.8, 0.7, 0.8, 0.75]).view(4, 1, 1))
    expected = 0.2 * 0.01 + 0.3 * (0.02 + 0.05 + 0.07)
    assert augmentation_loss(versions, versions[0][0], 1).item() == pytest.approx(expected, abs=1e-6)


def test_the_policy_learns_whatever_the_environment_rewards(tmp_path, monkeypatch):
    real = ViewportVectorEnv.step

    def step(self, actions):
        observation, _, *rest = real(self, actions)
        return observation, 1.0 * (actions == 13), *rest

    monkeypatch.setattr(ViewportVectorEnv, "step", step)
    learner, _ = planted(tmp_path, 8, 64)
    teach(learner, tmp_path)
    assert (learner.head.eval().trace(learner.course.clips.take(np.arange(48, 64))).paths == 13).all()


@pytest.mark.parametrize("name", PPO.model_fields)
def test_each_setting_of_ppo_changes_the_policy(tmp_path, name):
    learners = [planted(tmp_path, 2, 24, {"ppo": ppo})[0] for ppo in ({}, {name: 0.001})]
    for learner in learners:
        teach(learner, tmp_path)
    assert not torch.equal(*(learner.head.policy.place for learner in learners))


def test_a_row_trains_on_as_many_paths_as_it_is_tested_on(tmp_path):
    for tested, draws in ((1, 8), (4, 2), (15, 1)):
        learner, _ = planted(tmp_path, 1, 8, rule="random", paths=tested)
        assessed = learner.head.assessor.project(ViewportFeatures.unpack(learner.clips_of(np.arange(3))))
        paths = torch.randint(32, (3, 8, 2))
        each = (learner.head.assessor(assessed, paths)[0] - 1) / 4
        torch.testing.assert_close(learner._as_tested(assessed, paths), each.view(3, draws, -1).mean(2))


@pytest.mark.parametrize(("temperature", "stretch"), [(1, (1.4, 2)), (0.02, (1, 1.1))])
def test_the_rank_loss_at_the_authors_temperature_stretches_the_scale(temperature, stretch):
    scores, factors = torch.linspace(0.5, 0.9, 16), torch.linspace(0.5, 2, 151)
    predictions = 0.7 + factors[:, None] * (scores - 0.7)
    losses = [
        (one - scores).square().mean() + 0.2 * rank_loss(one[:, None], scores, temperature) for one in predictions
    ]
    assert stretch[0] <= factors[np.argmin(losses)] <= stretch[1]


def test_a_view_is_compared_with_the_median_of_its_latitude():
    values = np.random.default_rng(0).normal(size=(2, 4, 8, 3))
    expected = (values - np.median(values, axis=2, keepdims=True)).reshape(2, 32, 3)
    np.testing.assert_allclose(less_band_median(torch.tensor(values).flatten(1, 2)), expected)


def test_the_zigzag_compares_a_view_with_every_second_one_of_its_latitude():
    values = torch.tensor([0.0, 10, 1, 20, 2, 30, 9, 40]).repeat(4)[:, None]
    assert less_band_median(values, stride=2)[8:16, 0].tolist() == [-1.5, -15, -0.5, -5, 0.5, 5, 7.5, 15]
    with pytest.raises(VrqaError, match="needs the rule `zigzag`"):
        ScanSpec.build({"reference": "zigzag"})


def test_a_views_surroundings_are_a_gaussian_mean_on_the_sphere():
    weights = with_surroundings(torch.eye(32), 30)
    assert weights.sum(1).tolist() == pytest.approx([1] * 32)
    assert weights[8, 16] / weights[8, 8] == pytest.approx(np.exp(-0.5 * 1.5**2))  # 45° below it
    assert weights[8, 9] == pytest.approx(weights[8, 15])  # across the seam


def test_the_policy_attends_by_the_papers_formula():
    policy, keys, states = Policy(16, revisit=True), torch.randn(1, 1, 32, 16), torch.randn(1, 1, 1, 32)
    expected = policy.attend((policy.query(states) + keys).tanh())[..., 0].softmax(-1)
    torch.testing.assert_close(policy._logits(keys, states, torch.zeros(32)).softmax(-1)[0], expected)


@pytest.mark.parametrize(
    ("scan", "reads_all"),
    [
        ({"rule": "glance"}, False),
        ({"rule": "glance", "reference": "glances"}, False),
        ({"rule": "glance", "reference": "bands"}, True),
        ({"rule": "zigzag", "reference": "zigzag"}, False),
        ({"rule": "random", "surround": 30}, True),
    ],
)
def test_viewports_that_are_not_counted_as_encoded_cannot_change_the_score(tmp_path, scan, reads_all):
    learner, _ = planted(tmp_path, 1, 8, **scan)
    head, packed = learner.head.eval(), learner.clips_of(np.arange(8))
    before, needed = head(packed)[0], head.needed(head.trace(packed).paths, 1)
    ViewportFeatures.unpack(packed).viewports[~needed] = 99
    assert torch.equal(head(packed)[0], before) and needed.all() == reads_all


def test_the_formula_by_hand():
    lost = torch.zeros(2, 1, 32, 1) + torch.arange(4.0).repeat_interleave(8)[:, None] / 10  # each latitude's own level
    lost[1, 0, [9, 10]] += 0.4
    packed = ViewportFeatures(lost.sqrt(), lost, lost[:, :, 0], lost[..., 0], torch.zeros(2, 1, 32, 32)).pack()[:, None]
    (head := FormulaHead()).fit(packed, torch.tensor([5.0, 2.0]))
    assert head.summarise(packed)[:, 0].tolist() == pytest.approx([0, 0.8 / 32 + 0.8 / 4], abs=1e-6)
    assert head(packed)[0].tolist() == pytest.approx([5, 2], abs=1e-5)


class Eastward(torch.nn.Module):
    """Takes the first viewport from `start` on that it has not visited."""

    def __init__(self, features):
        super().__init__()
        self.register_buffer("start", torch.zeros((), dtype=torch.long))

    def learn(self, env):
        Eastward.shown = {env.reset(seed=seed)[1]["scene"] for seed in range(200)}
        self.start += 8

    def forward(self, observation):
        return -100 * (torch.arange(32) - self.start).remainder(32) - 1e4 * observation["visited"]


def test_a_users_policy_learns_on_training_scenes_alone_and_then_chooses_the_paths(tmp_path):
    learner, _ = planted(tmp_path, 1, 8, rule=f"{__name__}.Eastward", paths=2, steps=3)
    teach(learner, tmp_path)
    assert Eastward.shown == set(range(6))
    assert learner.head.trace(learner.clips_of(np.arange(1))).paths.tolist() == [[[8, 9, 10]] * 2]
    with pytest.raises(VrqaError, match="--plugin"):
        empty_model({"spec": learner.model.spec.plain()})
