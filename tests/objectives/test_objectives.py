import numpy as np
import pytest
import scipy.stats
import torch

from vrqa.objectives import agreement
from vrqa.objectives.losses import correlation_loss, error_loss, listwise_rank_loss, pair_losses


@pytest.mark.parametrize("seed", range(20))
def test_correlations_equal_scipys_with_ties(seed):
    rng = np.random.default_rng(seed)
    mos = rng.normal(size=rng.integers(8, 300)).round(seed % 3)
    prediction = (mos + rng.normal(size=len(mos))).round(seed % 2) + 1e6 * (seed % 4 == 0)
    assert agreement.srcc(prediction, mos) == pytest.approx(scipy.stats.spearmanr(prediction, mos)[0], abs=1e-9)
    assert agreement.plcc(prediction, mos) == pytest.approx(scipy.stats.pearsonr(prediction, mos)[0], abs=1e-9)


def test_rl2e_by_hand():
    assert agreement.rl2e([2, 3, 3], [1, 3, 5]) == pytest.approx((1 / 16 + 0 + 4 / 16) / 3)


@pytest.mark.parametrize(
    ("prediction", "mos", "reason"),
    [
        ([0.1] * 3, [1, 2, 3], "constant predictions"),
        ([1, 2, 3], [2, 2, 2], "constant labels"),
        ([1, 2], [1, 2], "fewer"),
    ],
)
def test_an_undefined_correlation_has_a_reason(prediction, mos, reason):
    assert np.isnan(agreement.srcc(prediction, mos)) and reason in agreement.undefined(prediction, mos)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_logistic_fit_straightens_an_s_curve(sign):
    prediction = np.linspace(-8, 8, 50)
    mos = 1 + 4 / (1 + np.exp(-2 * sign * prediction))
    assert abs(agreement.plcc(prediction, mos)) < 0.93 and agreement.logistic_plcc(prediction, mos) > 0.9999


def test_losses_match_their_formulas():
    prediction, target = torch.tensor([1.0, 4, 2, 3]), torch.tensor([2.0, 5, 1, 3])
    assert correlation_loss(prediction, target).item() == pytest.approx(
        1 - scipy.stats.pearsonr(prediction, target)[0], abs=1e-6
    )
    assert error_loss(prediction, target).item() == pytest.approx(3 / 8)
    assert listwise_rank_loss(100 * prediction, target).item() == pytest.approx(1 - 0.8, abs=1e-5)
    assert (
        pair_losses(prediction[:2, None], target[:2], prediction[:2], target[:2], temperature=1).tolist()
        == [[pytest.approx(np.log1p(np.exp(-3)))]] * 2
    )


@pytest.mark.parametrize(("prediction", "target"), [([3.0], [2.0]), ([3.0, 3], [1.0, 2]), ([1.0, 2], [3.0, 3])])
def test_the_correlation_loss_is_finite_on_degenerate_batches(prediction, target):
    prediction = torch.tensor(prediction, requires_grad=True)
    loss = correlation_loss(prediction, torch.tensor(target))
    loss.backward()
    assert loss.item() == 1 and prediction.grad.isfinite().all()
