import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.stats import entropy

import vrqa.scanpath
from vrqa.errors import VrqaError
from vrqa.models.viewports import entropy_and_similarity
from vrqa.scanpath.rewards import TERMS, Rewards, set_rewards, task_rewards
from vrqa.scanpath.scenes import SceneBank

ID = "vrqa/Viewport-v0"


def test_the_default_environment_passes_check_env_without_the_network(monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("the network was used"))
    env = gymnasium.make(ID, render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    before = env.render()
    ends = [env.step(action)[2:4] for action in range(7)]
    assert ends == [(False, False)] * 6 + [(True, False)]
    assert before.shape == (384, 768, 3) and (env.render() != before).any()


def test_registering_does_not_load_torch():
    subprocess.run([sys.executable, "-c", "import sys, vrqa.scanpath; assert 'torch' not in sys.modules"], check=True)


def test_stable_baselines3_trains_on_it_unchanged():
    from stable_baselines3 import PPO

    agent = PPO("MultiInputPolicy", gymnasium.make(ID), n_steps=56, batch_size=28, n_epochs=1, seed=0).learn(112)
    assert [episode["l"] for episode in agent.ep_info_buffer] == [7] * 16


@pytest.mark.parametrize("kind", ["panorama", "dataset", "videos"])
def test_the_batched_environment_equals_single_ones(stills, videos, kind):
    data = {"panorama": next(stills.glob("*/*.png")), "dataset": stills, "videos": next(videos.glob("*/*.mp4"))}[kind]
    options = {"data": data, "viewport": 28, "final_reward": lambda scene, path: float(scene + path.sum())}
    batched, looped = (gymnasium.make_vec(ID, 3, mode, **options) for mode in ("vector_entry_point", "sync"))
    scene = {"scene": batched.episodes.bank.rows[-1]}
    np.testing.assert_equal(batched.reset(options=scene)[0], dict(looped.reset(options=scene)[0]))
    for actions in np.random.default_rng(0).integers(0, 32, (7, 3)):
        ours, theirs = batched.step(actions), looped.step(actions)
        np.testing.assert_equal((ours[0], *ours[2:4]), (dict(theirs[0]), *theirs[2:4]))
        np.testing.assert_allclose(ours[1], theirs[1], atol=1e-5)
        assert ours[4].keys() == theirs[4].keys() and (ours[4]["path"] == theirs[4]["path"]).all()
    observation, reward, *_ = batched.step(actions)
    assert not observation["visited"].any() and not reward.any()


def test_entropy_and_ssim_against_their_definitions():
    grey = np.random.default_rng(0).integers(0, 200, (32, 32), dtype=np.uint8)
    views = np.stack([grey, np.full_like(grey, 100), np.full_like(grey, 50)])[..., None].repeat(3, 3)
    nats, similarity = entropy_and_similarity(views)
    assert nats == pytest.approx([entropy(np.bincount(grey.ravel())), 0, 0], abs=1e-5)
    assert similarity.diagonal() == pytest.approx(1) and similarity[0, 1] < 0.05
    assert similarity[1, 2] == pytest.approx((2 * 100 * 50 + 6.5025) / (100**2 + 50**2 + 6.5025))


def test_the_rewards_of_an_episode_by_hand():
    parts = (
        np.zeros((2, 1, 32, 1), "f"),
        np.zeros((2, 1, 1), "f"),
        np.full((2, 1, 32), 4.0),
        np.full((2, 1, 32, 32), 0.25),
    )
    bank = SceneBank(*parts, np.arange(2), scores=np.array([5.0, 1.0]))
    rewards = Rewards(task=3, rank_temperature=1)
    env = gymnasium.make(ID, data=bank, steps=3, rewards=rewards, assessor=lambda scenes, paths: [4.6])
    env.reset(options={"scene": 0})
    equator, pole = (0.2 * np.exp(-0.5 * np.radians(pitch)) for pitch in (22.5, 67.5))
    steps = [env.step(viewport) for viewport in (8, 0, 8)]
    last = 0.2 * 2 / 32 - 3 * (2 * 0.01 + 2 * np.log1p(np.exp(-0.9)))
    expected = [2 + 1 + equator, 2 + 0.75 + 1 + pole, 2 + 0.75 + equator + last]
    assert [step[1] for step in steps] == pytest.approx(expected)
    assert [sum(step[4]["rewards"].values()) for step in steps] == pytest.approx(expected)
    assert steps[1][4]["path"].tolist() == [8, 0, -1] and set(TERMS) < set(steps[0][4]["rewards"])


def test_the_set_and_task_rewards_by_hand():
    visited = np.eye(32)[np.array([[[0, 1], [1, 2]]])].max(2)
    assert sum(set_rewards(visited, Rewards()).values()) == pytest.approx([0.2 * 3 / 32 - 0.2 / 3] * 2)
    terms = task_rewards(np.array([0.5]), np.array([1.0]), np.array([0.0, 0.6, 1.0]), Rewards())
    assert terms["error"] == -0.5 and terms["rank"] == pytest.approx(-0.02 * np.log1p(np.exp(5)), abs=1e-6)


def test_it_shows_only_the_training_scenes_of_the_benchmarks_split_unless_asked(stills):
    data = vrqa.QualityDataModule(stills, seed=1)
    for options, rows in (({}, data.session.train), ({"split": "test"}, data.session.test)):
        envs = gymnasium.make_vec(ID, 500, data=stills, viewport=28, split_seed=1, **options)
        assert set(envs.reset(seed=0)[1]["item"]) == set(data.items["item"][rows])
    with pytest.raises(VrqaError, match="not in this environment's split"):
        envs.reset(options={"scene": data.session.train[0]})


def test_the_task_weight_scales_the_last_reward_on_a_dataset(stills):
    def returns(task):
        envs = gymnasium.make_vec(ID, 6, data=stills, viewport=28, steps=1, paths=2, rewards=Rewards(task=task))
        scenes = envs.reset(seed=0)[1]["scene"]
        assert (scenes[::2] == scenes[1::2]).all()
        return envs.step(np.arange(6))[1]

    without, once, thrice = map(returns, (0, 1, 3))
    assert (once < without).all()
    np.testing.assert_allclose(thrice - without, 3 * (once - without), atol=1e-5)
