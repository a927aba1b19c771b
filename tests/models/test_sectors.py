import numpy as np
import pytest
import torch
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge

from vrqa.models.encoder import Encoder
from vrqa.models.ridge import RidgeHead
from vrqa.models.sectors import SectorHead
from vrqa.models.specs import EncoderSpec, RidgeSpec


def scenes(count, seed):
    """Four clips a scene. Content differs by scene and by sector along the same directions, and hides quality."""
    rng, mixing = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(21, 24))
    scores = rng.uniform(1, 5, (count, 4, 1, 1, 1))
    content = rng.normal(size=(count, 1, 1, 1, 20)) + rng.normal(size=(count, 1, 2, 8, 20))
    features = 0.3 * scores * mixing[0] + content @ mixing[1:]
    return torch.tensor(features).flatten(0, 1).flatten(2), torch.tensor(scores).flatten()


def test_the_score_equals_its_formula_on_scikit_learns_ridge():
    (features, scores), head = scenes(30, 1), SectorHead(8 * 24, RidgeSpec())
    head.fit(features[:50].split(20), scores[:50])
    head.fit(features[50:], scores[50:])
    posterior, rows = head.sectors.posterior(), features.reshape(-1, 24).numpy()
    ridge = Ridge(posterior.penalty).fit(rows * posterior.gain, scores.repeat_interleave(16))
    each = np.sort(ridge.predict(rows * posterior.gain).reshape(-1, 16))
    pooled = (each.mean(1) + each[:, :4].mean(1) + 1.271 * each.var(1).mean() ** 0.5) / 2
    expected = np.polyval(np.polyfit(each.mean(1), scores, 1), pooled)
    np.testing.assert_allclose(head(features)[0], expected, atol=1e-6)


def test_sectors_teach_it_to_ignore_content_that_a_few_scenes_cannot():
    (features, scores), (unseen, truth) = scenes(6, 1), scenes(50, 2)
    sectors, plain = SectorHead(8 * 24, RidgeSpec()), RidgeHead(24, RidgeSpec())
    sectors.fit(features, scores)
    plain.fit(features.reshape(24, 16, 24), scores)
    errors = [1 - spearmanr(guess, truth)[0] for guess in (sectors(unseen)[0], plain(unseen.reshape(-1, 16, 24))[0])]
    assert errors[0] < 0.5 * errors[1]


@pytest.mark.parametrize(("height", "rows"), [(64, slice(16, 48)), (128, slice(None))])
def test_a_sector_is_an_upright_strip_near_a_spheres_equator_or_of_a_whole_flat_picture(height, rows):
    pixels = torch.randint(256, (1, height, 128, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    encoder = Encoder(EncoderSpec(names=["filters"], pooling="sectors"))
    encoder.precision = "fp32"
    strip = encoder.maps(pixels)[0][0, :, rows, 32:48].flatten(1).numpy()
    found = encoder(pixels[:, None]).view(8, encoder.features_per_view // 8)[2, :12]
    np.testing.assert_allclose(found, np.arcsinh(np.r_[strip.mean(1), strip.std(1)] / 0.04), atol=1e-4)
