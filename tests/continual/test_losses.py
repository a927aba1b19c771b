"""Each method's loss equals its formula, worked out apart from its code. Without any one term, these fail."""

import numpy as np
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from support import plain_trainer, sessions_of, toy_learner

from vrqa.continual.methods.asal import ASAL, key_frames
from vrqa.continual.methods.derpp import DERpp
from vrqa.continual.methods.ewc import EWC
from vrqa.continual.methods.feature_replay import FeatureReplay
from vrqa.continual.methods.lwf import LwF
from vrqa.continual.methods.magr import MAGR, graph_loss
from vrqa.continual.methods.magrpp import MAGRpp
from vrqa.continual.methods.mer import MER
from vrqa.continual.methods.ncfscil import NCFSCIL
from vrqa.continual.methods.si import SI
from vrqa.continual.methods.slca import SLCA
from vrqa.continual.methods.topic import TOPIC, anchor_loss, hard_triplet_loss

NEW = np.arange(12, 18)


def task(learner, features, scores):
    mean = learner.model.head(features)[0]
    return 1 - torch.corrcoef(torch.stack([mean, scores]))[0, 1] + 0.05 * mse(mean, scores) / 2


def mse(first, second):
    return (first - second).square().mean()


class Step:
    """A learner at the end of its second session's training, with a batch. Each draw replays the whole memory."""

    def __init__(self, folder, kind, **options):
        settings = {"loss.reparameterise": False, "memory": {"size": 12, "batch": 99}, "options": options}
        self.learner = learner = toy_learner(folder, kind, sessions=2, **settings)
        first, second = sessions_of(learner)
        plain_trainer().fit(learner, first)
        self.earlier = {name: value.clone() for name, value in learner.model.state_dict().items()}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(kind, "end_session", lambda _: None)
            plain_trainer().fit(learner, second)
        self.clips, self.scores = learner.clips_of(NEW), learner.scores_of(NEW)
        self.features = learner.model.features(self.clips)

    def check(self, *terms):
        """The loss is the task's plus `terms`, none of which is negligible."""
        expected = task(self.learner, self.features, self.scores) + sum(terms)
        assert min(terms) > 1e-3
        loss = self.learner.batch_loss({"clips": self.clips, "scores": self.scores})
        torch.testing.assert_close(loss, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kind", [EWC, SI])
def test_the_quadratic_penalty(tmp_path, kind):
    step = Step(tmp_path, kind, strength=3)
    learner = step.learner
    for weight in learner.model.parameters():
        weight.data += 0.05
    step.features = learner.model.features(step.clips)
    moved = torch.cat([(weight - step.earlier[name]).flatten() for name, weight in learner.model.named_parameters()])
    step.check(3 * (learner.importance * moved**2).sum())


def test_sis_path_integral_under_plain_descent(tmp_path):
    """In the first session Δθ = −lr·g, so ω = Σ lr·g² = Σ Δθ² / lr."""
    settings = {"optimizer": "torch.optim.SGD", "training": {"weight_decay": 0, "lr_decay": 1}}
    learner = toy_learner(tmp_path, SI, sessions=1, **settings)
    visited = [learner.weights().detach()]
    watch = LambdaCallback(on_train_batch_end=lambda *_: visited.append(learner.weights().detach()))
    plain_trainer(callbacks=[watch]).fit(learner, sessions_of(learner)[0])
    path = torch.stack(visited).diff(dim=0).square().sum(0) / 3e-3
    assert path.max() > 1e-4 and not learner.path.any()
    torch.testing.assert_close(learner.importance, path / ((visited[-1] - visited[0]) ** 2 + 1), rtol=1e-2, atol=1e-7)


def test_lwf(tmp_path):
    step = Step(tmp_path, LwF, alpha=3)
    learner = step.learner
    torch.testing.assert_close(learner.teacher.state_dict(), step.earlier)  # copied before the warm-up
    step.check(3 * mse(learner.model(step.clips)[0], learner.teacher(step.clips)[0]))


def test_derpp(tmp_path):
    step = Step(tmp_path, DERpp, alpha=2, beta=3)
    memory = step.learner.memory
    replayed = step.learner.model(memory["clips"])[0]
    step.check(2 * mse(replayed, memory["predictions"]), 3 * mse(replayed, memory["scores"]))


def test_mer(tmp_path):
    step = Step(tmp_path, MER)
    learner, memory = step.learner, step.learner.memory
    features = learner.model.features(torch.cat([step.clips, memory["clips"]]))
    expected = task(learner, features, torch.cat([step.scores, memory["scores"]]))
    assert len(memory) == 12
    torch.testing.assert_close(learner.batch_loss({"clips": step.clips, "scores": step.scores}), expected)


def test_topic(tmp_path):
    step = Step(tmp_path, TOPIC, strength=3)
    memory = step.learner.memory
    now = step.learner.model.features(memory["clips"]).mean(1)
    cosines = (now * memory["features"]).sum(1) / now.norm(dim=1) / memory["features"].norm(dim=1)
    features, sessions = torch.cat([step.features.mean(1), memory["features"]]), torch.tensor([1] * 6 + [0] * 6)
    torch.testing.assert_close(anchor_loss(now, memory["features"]), 1 - cosines.mean() + mse(now, memory["features"]))
    step.check(3 * anchor_loss(now, memory["features"]), 3 * hard_triplet_loss(features, sessions))


def test_ncfscil(tmp_path):
    step = Step(tmp_path, NCFSCIL, alpha=3)
    learner, memory = step.learner, step.learner.memory
    old = learner.model.features(memory["clips"])
    pull = learner.prototype_loss(torch.cat([step.features, old]), torch.cat([step.scores, memory["scores"]]))
    step.check(task(learner, old, memory["scores"]), 3 * pull)


def test_magr(tmp_path):
    step = Step(tmp_path, MAGR, graph=3)
    learner, memory, current = step.learner, step.learner.memory, step.features.mean(1)
    torch.testing.assert_close(learner.previous.state_dict(), step.earlier)
    earlier = learner.previous.features(step.clips).mean(1)
    replayed = memory["features"] + learner.drift(memory["features"])
    graph = graph_loss(torch.cat([replayed, current]), torch.cat([memory["scores"], step.scores]), 6)
    step.check(
        task(learner, replayed[:, None], memory["scores"]), mse(earlier + learner.drift(earlier), current), 3 * graph
    )
    with learner.evaluating():
        learner.end_session()
    torch.testing.assert_close(memory["features"][:6], replayed)


def test_magrpps_three_phases(tmp_path):
    step = Step(tmp_path, MAGRpp, graph=3, distillation=20)
    learner, memory, current = step.learner, step.learner.memory, step.features.mean(1)
    earlier = learner.previous.features(step.clips)
    learner.drift[2].bias.data += 0.3  # its own phase has left the projector almost no loss
    projector = mse(learner.project(earlier.mean(1)), current)
    replayed = learner.project(memory["features"])
    graph = graph_loss(torch.cat([replayed, current]), torch.cat([memory["scores"], step.scores]), 6)
    step.check(task(learner, replayed[:, None], memory["scores"]), projector, 3 * graph)
    learner.progress.phase = 1
    step.check(projector)
    assert {weight for weights, _ in learner.parameter_groups() for weight in weights} == {*learner.drift.parameters()}
    learner.progress.phase = 0
    step.check(20 * mse(step.features, earlier))


def test_feature_replay(tmp_path):
    step = Step(tmp_path, FeatureReplay, alpha=3)
    learner = step.learner
    assert len(learner.scores) == 2  # of 168 bytes each, where a ridge on 8 features keeps 440
    assert all(
        torch.equal(learner.clips_of(np.flatnonzero(learner.course.scores == score))[0], clip)
        for clip, score in zip(learner.clips, learner.scores, strict=True)
    )
    step.check(3 * task(learner, learner.model.features(learner.clips), learner.scores))


def test_mers_meta_step_under_plain_descent(tmp_path):
    """An epoch is two steps, so one meta-step goes γ of the way that plain replay goes."""
    settings = {"optimizer": "torch.optim.SGD", "sessions": 1}
    start = toy_learner(tmp_path, MER, **settings).model.head.output.weight.detach()
    moves = {}
    for gamma, steps in ((1, 2), (0.25, 2), (0.25, 1)):
        learner = toy_learner(tmp_path, MER, options={"gamma": gamma, "steps": steps}, **settings)
        plain_trainer(max_epochs=1).fit(learner, sessions_of(learner)[0])
        moves[gamma, steps] = learner.model.head.output.weight.detach() - start
    torch.testing.assert_close(moves[0.25, 2], moves[1, 2] / 4, rtol=0, atol=1e-7)
    assert (moves[0.25, 1] - moves[0.25, 2]).abs().max() > 1e-6


def test_asal(tmp_path):
    step = Step(tmp_path, ASAL, alpha=2, beta=0.3)
    learner, memory = step.learner, step.learner.memory
    mixture = learner.mixing.softmax(1)
    kept = torch.stack([clip[frames] for clip, frames in zip(step.features, key_frames(step.features, 3), strict=True)])
    regulariser = sum((clip - mixture @ keys).norm() for clip, keys in zip(step.features, kept, strict=True))
    step.check(
        2 * task(learner, mixture @ learner.model.features(memory["clips"]), memory["scores"]), 0.3 * regulariser
    )


def test_slcas_alignment_draws_from_every_session(tmp_path):
    learner = toy_learner(tmp_path, SLCA, sessions=2)
    for session in sessions_of(learner):
        plain_trainer().fit(learner, session)
    torch.manual_seed(0)
    rows = learner.draw()
    torch.manual_seed(0)
    assert learner.phase.name == "align" and len(rows) == 40
    torch.testing.assert_close(learner.batch_loss({}), mse(learner.model.head(rows[:, None, :-1])[0], rows[:, -1]))


@pytest.mark.parametrize(("kind", "factor"), [(SLCA, 0.1), (MAGR, 0.01)])
def test_the_backbone_slows_after_the_first_session(tmp_path, kind, factor):
    learner, rates = toy_learner(tmp_path, kind, sessions=2), []
    watch = LambdaCallback(on_train_start=lambda trainer, _: rates.append(trainer.optimizers[0].param_groups[0]["lr"]))
    for session in sessions_of(learner):
        plain_trainer(callbacks=[watch]).fit(learner, session)
    assert rates[1] == pytest.approx(3e-3 * factor)
