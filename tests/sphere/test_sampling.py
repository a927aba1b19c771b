import numpy as np
import pytest
from support import ffmpeg_filter

from vrqa.sphere.geometry import GRID, angles, direction, erp_rays, in_view, rotation, separation, spiral
from vrqa.sphere.sampling import resize, turn, viewports

POSES = [(0, 0), (37, 12), (180, 0), (-175, -40), (60, 90), (-120, -88)]


@pytest.fixture(scope="module")
def sphere():
    """Smooth on the sphere, so that any seam or pole fault shows as a large error."""
    return (127.5 + 120 * np.sin(5 * erp_rays(256, 512) + [0, 1, 2])).astype(np.uint8)


def error(first, second):
    return np.abs(first.astype(int) - second)


@pytest.mark.parametrize(("yaw", "pitch"), POSES)
def test_viewports_agree_with_v360(sphere, yaw, pitch):
    expected = ffmpeg_filter(sphere, ("v360", f"e:flat:h_fov=90:v_fov=90:w=128:h=128:yaw={yaw}:pitch={pitch}"))
    difference = error(viewports(sphere, np.array([(yaw, pitch)]), 90, 128)[0], expected)
    assert difference.mean() < 1.5 and difference.max() <= 8


@pytest.mark.parametrize(("yaw", "pitch"), POSES)
def test_turning_agrees_with_v360(sphere, yaw, pitch):
    difference = error(
        turn(sphere, yaw, pitch), ffmpeg_filter(sphere, ("v360", f"e:e:w=512:h=256:yaw={yaw}:pitch={pitch}"))
    )
    assert difference.mean() < 2 and difference.max() <= 10


@pytest.mark.parametrize(("yaw", "pitch"), POSES)
def test_a_view_is_centred_on_its_direction_without_half_pixel_drift(yaw, pitch):
    centre = viewports(erp_rays(128, 256), np.array([(yaw, pitch)]), 90, 64)[0, 31:33, 31:33].mean((0, 1))
    assert separation(np.array(angles(centre)), np.array([yaw, pitch])) < 0.15  # a pixel is 1.4°


def test_right_and_up_are_positive():
    frame = np.zeros((180, 360), np.uint8)
    frame[55:65, 265:275] = 255
    assert turn(frame, 90, 30)[90, 180] == 255


def test_a_whole_pixel_turn_is_a_roll(sphere):
    assert error(turn(sphere, 45, 0), np.roll(sphere, -64, axis=1)).max() <= 1


def test_shrinking_is_prefiltered():
    stripes = np.tile(np.array([0, 255], np.uint8), (1000, 1000))
    assert viewports(stripes, GRID[8:10], 90, 57).std() < 3
    assert resize(stripes, 301, 150).std() < 3


def test_rotations_are_proper_and_angles_invert_directions():
    for yaw, pitch in np.random.default_rng(0).uniform(-1, 1, (50, 2)) * [180, 90]:
        assert np.linalg.det(rotation(yaw, pitch)) == pytest.approx(1, abs=1e-5)
        assert angles(direction([yaw], [pitch])) == (pytest.approx([yaw]), pytest.approx([pitch]))


def test_the_grid_covers_the_sphere_and_a_view_one_sixth():
    seen = in_view(spiral(300), GRID, 90)
    assert seen.any(1).all()
    assert seen.mean() == pytest.approx(1 / 6, abs=0.01)
