import pytest
import torch
from torch.nn import functional as F

from vrqa.models.encoder import Encoder
from vrqa.models.pseudocylindrical import PseudocylindricalResNet
from vrqa.models.specs import EncoderSpec
from vrqa.models.trunks import TimmTrunk
from vrqa.sphere.tiles import band_widths, slice_bands, unslice_bands, window
from vrqa.synth.scenes import render_scene

CPU = torch.device("cpu")


def pad_sphere(erp, pad):
    if pad:
        top, bottom = (rows.flip(2).roll(erp.shape[3] // 2, 3) for rows in (erp[:, :, :pad], erp[:, :, -pad:]))
        erp = F.pad(torch.cat([top, erp, bottom], 2), (pad, pad, 0, 0), mode="circular")
    return erp


def test_band_widths_are_the_published_ones():
    assert band_widths(16, 64)[:8] == (7, 19, 31, 41, 50, 57, 62, 64)
    assert band_widths(16, 32)[:8] == (4, 10, 16, 21, 25, 29, 31, 32)
    assert sum(band_widths(16, 1024)) / (16 * 1024) == pytest.approx(0.646, abs=1e-3)
    assert window(band_widths(16, 64), 2, 1, 2, CPU).widths == band_widths(16, 32)


def test_constants_survive_slicing_padding_and_unslicing():
    widths = band_widths(4, 64)
    strip = slice_bands(torch.full((1, 2, 32, 64), 3.0), widths)
    assert strip.shape == (1, 2, 8, sum(widths))
    for result in (window(widths, 8, 3, 2, CPU).pad(strip), unslice_bands(strip, widths, 64)):
        torch.testing.assert_close(result, torch.full_like(result, 3.0))


def test_extra_rows_come_from_the_neighbour_at_the_same_longitude():
    strip = torch.tensor([[[[0.0, 10, 1, 2, 3, 4]]]])  # two bands of one row, 2 and 4 wide
    padded = window((2, 4), 1, 1, 1, CPU).pad(strip)[0, 0]
    assert padded[0, :4].tolist() == [0, 10, 0, 10]  # over the pole: half a turn on
    assert padded[2, :4].tolist() == [3.5, 1.5, 3.5, 1.5]
    assert padded[0, 4:].tolist() == [7.5, 2.5, 2.5, 7.5, 7.5, 2.5]


@pytest.mark.parametrize(("pad", "stride"), [(0, 2), (1, 1), (1, 2), (3, 2)])
def test_the_gradients_of_padding_and_cropping_equal_finite_differences(pad, stride):
    plan = window((3, 6, 5), 2, pad, stride, CPU)
    strip = torch.randn(2, 2, 2, 14, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(
        lambda strip: plan.crop(F.avg_pool2d(plan.pad(strip), 2 * pad + 1, stride)), strip.requires_grad_()
    )


@pytest.mark.parametrize("training", [False, True])
def test_full_width_bands_equal_a_wrap_padded_erp_network(training):
    ours, plain = (kind("resnet18.tv_in1k", None).train(training) for kind in (PseudocylindricalResNet, TimmTrunk))
    ours.band_widths = lambda bands, width: (width,) * bands
    for layer in plain.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.MaxPool2d):
            pad = layer.padding if isinstance(layer.padding, int) else layer.padding[0]
            layer.padding = (0, 0)
            layer.register_forward_pre_hook(lambda _, inputs, pad=pad: pad_sphere(inputs[0], pad))
    pictures = torch.randn(2, 3, 128, 256, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        torch.testing.assert_close(ours(pictures), plain(pictures), atol=2e-3, rtol=1e-3)


def test_bfloat16_gives_nearly_the_features_and_gradients_of_float32():
    pixels = torch.from_numpy(render_scene("City", 0, 128))[None, None]
    encoder = Encoder(EncoderSpec(frozen=False, pseudocylindrical=True, depth=2)).eval()
    results = []
    for encoder.precision in ("fp32", "bf16"):
        features = encoder(pixels)
        (gradient,) = torch.autograd.grad(features.square().sum(), encoder.branches[0].trunk.network.conv1.weight)
        results.append((features.flatten(), gradient.flatten()))
    for exact, reduced in zip(*results, strict=True):
        assert not torch.equal(exact, reduced) and F.cosine_similarity(exact, reduced, dim=0) > 0.95


def test_it_does_fewer_multiplications_than_the_erp_network():
    from torch.utils.flop_counter import FlopCounterMode

    def convolution_flops(kind):
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            kind("resnet18", None, pretrained=False).eval()(torch.zeros(1, 3, 512, 1024))
        return counter.get_flop_counts()["Global"][torch.ops.aten.convolution]

    assert convolution_flops(PseudocylindricalResNet) / convolution_flops(TimmTrunk) < 0.69
