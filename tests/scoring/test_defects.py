"""Ruined clips are stopped and their defects named; sound ones are left alone."""

import tracemalloc
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from support import RNG, encode, real_data

import vrqa
from vrqa.errors import VrqaError
from vrqa.media.distortions import blend, blur, downscale, jpeg, noise, patch_mask, stitching
from vrqa.media.encode import write_video
from vrqa.media.files import read_media
from vrqa.media.layout import Layout, ProjectedMedia
from vrqa.media.picture import Frames
from vrqa.models.estimates import NAMED_DISTORTIONS
from vrqa.scoring.defects.defect import SEVERE, Defect, ceiling, graded, joined
from vrqa.scoring.defects.inspection import Inspection
from vrqa.scoring.defects.views import Verdict, poor_moments, poor_regions, renamed
from vrqa.scoring.sampling import sample_viewports
from vrqa.sphere.geometry import separation, spiral
from vrqa.sphere.sampling import resize
from vrqa.synth.scenes import render_scene

SCENE, OTHER = render_scene("City", 1, 1024), render_scene("Forest", 0, 512)
SMALL = resize(SCENE, 512, 256)
SPHERE = ("equirectangular", "mono")
FPS = 24
TEMPORAL = {"blank", "freeze", "judder", "flicker", "corruption"}
shipped = cache(vrqa.Scorer)


def pan(number, scene=SMALL):
    return cv2.warpAffine(
        scene, np.float32([(1, 0, 2 * number), (0, 1, 0)]), scene.shape[1::-1], borderMode=cv2.BORDER_WRAP
    )


def gained(number, gain):
    return cv2.convertScaleAbs(pan(number), alpha=gain)


def clip(path, frame, seconds=3, codec="h264", **options):
    write_video(path, map(frame, range(round(seconds * FPS))), FPS, codec, crf=16, **options)
    return path


def passing(frame, first=30, last=54):
    return lambda number: frame(number) if first <= number < last else pan(number)


def defects_of(path, *layout):
    return Inspection(read_media(path, *layout or SPHERE, conceals=True)).finish()


def in_picture(pixels, projection="equirectangular", stereo="mono"):
    return Inspection(ProjectedMedia(Frames(pixels[None]), Layout(projection, stereo))).finish()


def worst(defects):
    return max(defects, key=lambda defect: defect.severity)


PASSING = {
    "blank": ("blank", lambda _: np.full_like(SMALL, 90)),
    "pure noise": ("noise", lambda _: RNG.integers(0, 256, SMALL.shape, np.uint8)),
    "freeze": ("freeze", lambda _: pan(30)),
    "holds": ("judder", lambda number: pan(number // 3 * 3)),
    "swapped frames": ("judder", lambda number: pan(number ^ 1)),
    "flicker": ("flicker", lambda number: gained(number, 1 - 0.2 * (number % 2))),
    "blur": ("blur", lambda number: blur(pan(number), 3, RNG)),
    "dark": ("exposure", lambda number: gained(number, 0.12)),
}


@pytest.mark.parametrize("name", PASSING)
def test_a_ruined_second_is_named_and_timed(tmp_path, name):
    kind, frame = PASSING[name]
    defects = defects_of(clip(tmp_path / "a.mp4", passing(frame)))
    found = worst(defects)
    assert found.kind == kind and (found.start, found.end) == pytest.approx((1.25, 2.25), abs=0.25)
    assert ceiling(defects) < (1.5 if name in ("blank", "pure noise") else 3)


SOUND = {
    "pan": pan,
    "tripod": lambda _: noise(SMALL, 1.5, RNG),
    "fade through black": lambda number: gained(number, np.clip(abs(number - 36) / 12 - 0.5, 0, 1)),
    "cut to a still shot": lambda number: pan(number) if number < 30 else OTHER,
    "dissolve to a like scene": lambda number: cv2.addWeighted(
        pan(number),
        1 - (share := np.clip(number / 12 - 2, 0, 1)),
        pan(60, resize(render_scene("City", 2, 1024), 512, 256)),
        share,
        0,
    ),
    "quick cuts": lambda number: pan(number, (SMALL, OTHER)[number // 10 % 2]),
    "shaking": lambda number: pan(1.5 * np.sin(number * 1.3) + np.sin(number / 2)),
    "setting off": lambda number: pan(max(0, number - 30)),
    "coming to rest": lambda number: pan(30 * np.sin(min(number / 40, 1) * np.pi / 2)),
    "a plain slope of sky": lambda _: np.broadcast_to(np.uint8(np.linspace(150, 200, 256))[:, None, None], SMALL.shape),
}


@pytest.mark.parametrize("name", SOUND)
def test_sound_clips_have_no_severe_or_temporal_defect(tmp_path, name):
    defects = defects_of(clip(tmp_path / "a.mp4", lambda number: np.ascontiguousarray(SOUND[name](number))))
    assert not [defect for defect in defects if defect.severity > SEVERE or defect.kind in TEMPORAL]


@pytest.mark.parametrize("rate", [30, 60])
def test_film_cadence_is_sound(tmp_path, rate):
    write_video(tmp_path / "a.mp4", (pan(number * 24 // rate) for number in range(2 * rate)), rate, crf=16)
    assert defects_of(tmp_path / "a.mp4") == []


def test_a_frozen_start_is_told_by_the_jump_that_ends_it(tmp_path):
    (found,) = defects_of(clip(tmp_path / "a.mp4", passing(lambda _: pan(0), 0, FPS)))
    assert (found.kind, found.start, found.end) == ("freeze", 0, pytest.approx(1))


def test_a_gap_in_the_timestamps_is_a_freeze(tmp_path):
    kept = np.r_[0:30, 54:72]
    (found,) = defects_of(encode(tmp_path / "a.mkv", map(pan, kept), times_ms=kept * 1000 / FPS))
    assert found.kind == "freeze" and (found.start, found.end) == pytest.approx((1.21, 2.25), abs=0.02)


@pytest.mark.parametrize("codec", ["h264", "hevc", "vp9"])
def test_a_broken_bitstream_is_a_defect_with_times(tmp_path, codec):
    path = clip(tmp_path / "a.mp4", pan, codec=codec, g=FPS, keyint_min=FPS)
    assert defects_of(path) == []
    with av.open(str(path)) as container:
        spans = [(one.pos, one.size) for one in container.demux() if one.size and 1 <= one.pts * one.time_base < 1.5]
    content = bytearray(path.read_bytes())
    for start, size in spans:
        content[start : start + size] = b"\xff" * size
    path.write_bytes(content)
    found = worst(defects_of(path))
    assert found.kind == "corruption" and found.severity > SEVERE
    assert (found.start, found.end) == pytest.approx((1, 2), abs=0.3)
    with pytest.raises(VrqaError, match="damaged"):  # a dataset must not take such frames as they are
        list(read_media(path, *SPHERE).frames([1.2]))


def painted(rows, columns):
    picture = SCENE.copy()
    picture[rows, columns] = 0
    return picture


def smeared():
    picture = noise(SCENE, 4, RNG)
    picture[256:] = picture[256]
    return picture


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("noise", lambda: noise(SCENE, 15, RNG)),
        ("blur", lambda: blur(SCENE, 3, RNG)),
        ("compression", lambda: jpeg(SCENE, 4, RNG)),
        ("low-resolution", lambda: downscale(SCENE, 2.5, RNG)),
        ("banding", lambda: np.dstack([cv2.equalizeHist(SCENE[..., 1]) // 16 * 16] * 3)),
        ("exposure", lambda: cv2.convertScaleAbs(SCENE, alpha=3)),
        ("colour", lambda: cv2.transform(SCENE, np.diag([0.7, 1.1, 0.7]))),
        ("stitching", lambda: SCENE[:, :960]),
        ("corruption", smeared),
    ],
)
def test_a_spatial_defect_is_named(kind, make):
    assert in_picture(SCENE) == []
    assert kind in [defect.kind for defect in in_picture(make()) if defect.severity > SEVERE]


@pytest.mark.parametrize(("part", "place"), [(np.s_[427:, :], (0, -90)), (np.s_[190:290, 710:826], (90, 5))])
def test_a_hole_has_its_place(part, place):
    (found,) = in_picture(painted(*part))
    assert found.kind == "stitching" and separation(np.array([found.yaw, found.pitch]), np.array(place)) < 3


def test_a_noisy_region_has_its_place():
    scene = cv2.resize(SCENE, (4096, 2048), interpolation=cv2.INTER_NEAREST)
    mask = resize(patch_mask(256, 512, -70, 10, 35), 4096, 2048).clip(0, 1)
    (found,) = (one for one in in_picture(blend(scene, noise(scene, 25, RNG), mask)) if one.kind == "noise")
    assert (
        found.severity > SEVERE and separation(np.array([found.yaw, found.pitch]), np.array([-70, 10])) < 17
    )  # half its radius


def test_each_eye_is_checked_and_compared_with_the_other():
    def named(right):
        defects = in_picture(np.vstack([SCENE, right]), stereo="top-bottom")
        return {(defect.kind, defect.eye) for defect in defects if defect.severity > SEVERE}

    assert named(np.roll(SCENE, 6, axis=1)) == set()
    assert named(np.roll(SCENE, 6, axis=0)) == {("stereo", None)}
    assert named(blur(SCENE, 3, RNG)) == {("stereo", None), ("blur", "right")}
    assert named(SCENE * 0) == {("blank", "right")}


def test_poor_views_make_a_defect_only_beside_better_ones():
    centres, times = spiral(64), np.arange(8) + 0.5

    def verdicts(is_poor, kind="blur"):
        scores, levels = np.where(is_poor, 1.5, 3.8), np.outer(is_poor, 0.8 * (np.array(NAMED_DISTORTIONS) == kind))
        return [Verdict(times[at], centres[at::8], scores[at::8], levels[at::8]) for at in range(8)]

    region = verdicts(separation(centres, np.array([40, -20])) < 30)
    (found,) = poor_regions(region, 8)
    assert found.kind == "blur" and found.severity > SEVERE
    assert separation(np.array([found.yaw, found.pitch]), np.array([40, -20])) < 30
    moment = verdicts(np.arange(64) % 8 == 3, "noise")
    assert [(one.kind, one.start, one.end) for one in poor_moments(moment, [3.1, 4.1], 8)] == [("noise", 3.1, 4.1)]
    assert not [*poor_regions(moment, 8), *poor_moments(region, [], 8)]
    everywhere, lone_view = verdicts(np.ones(64, bool)), verdicts(np.arange(64) == 30)
    assert not [*poor_regions(everywhere, 8), *poor_moments(everywhere, [], 8), *poor_regions(lone_view, 8)]
    banding = Defect("banding", 0.6, 3, 4)
    coded = verdicts(np.ones(64, bool), "compression")
    assert (renamed(banding, coded).kind, renamed(banding, everywhere).kind) == ("compression", "banding")


def test_a_ghost_is_worse_the_wider_it_is_and_has_its_place_but_railings_are_none():
    scene = noise(cv2.resize(SCENE, (2048, 1024)), 4, RNG)

    def ghosts(picture):
        return [defect for defect in in_picture(picture) if defect.kind == "stitching"]

    (narrow,), (wide,) = (ghosts(stitching(scene, shift, RNG)) for shift in (4, 8))
    assert SEVERE < narrow.severity < wide.severity and wide.yaw is None
    (local,) = ghosts(np.hstack([scene[:, :1280], stitching(scene, 6, RNG)[:, 1280:1536], scene[:, 1536:]]))
    assert local.yaw == 67.5
    assert not ghosts(scene) and not ghosts(np.where(np.arange(2048)[:, None] % 8 == 3, scene // 2, scene))


def test_stretches_and_eyes_are_joined_and_severity_keeps_rising():
    parts = [
        Defect("blur", 0.3 + 0.1 * start, start, start + 1, eye=eye) for start in (0, 1, 3) for eye in ("left", "right")
    ]
    assert [(one.start, one.end, one.eye) for one in joined(parts[:-1])] == [(0, 2, None), (3, 4, "left")]
    grades = [graded(evidence, 2, 4) for evidence in (1.9, 2, 4, 40, 400)]
    assert grades[:3] == pytest.approx([0, 0.25, SEVERE]) and SEVERE < grades[3] < grades[4] < 0.85


def test_one_pass_feeds_the_network_at_the_poles_and_at_a_change(tmp_path, monkeypatch):
    media = read_media(clip(tmp_path / "a.mp4", passing(PASSING["blank"][1], 100, 106), seconds=12), *SPHERE)
    passes, decode = [], media.media._decode_packets
    monkeypatch.setattr(media.media, "_decode_packets", lambda *wanted: passes.append(wanted) or decode(*wanted))
    moments = list(sample_viewports(media, 32, media.duration, shown=Inspection(media), whole=True))
    assert len(passes) == 1 and [one.time for one in moments if not one.is_regular] == [pytest.approx(100 / FPS)]
    centres = np.concatenate([one.centres for one in moments if one.is_regular])
    assert len(centres) == 64 and separation(spiral(5000)[:, None], centres).min(1).max() < 21


def test_a_longer_clip_takes_no_more_pictures_into_memory(tmp_path):
    def peak(seconds):
        media = read_media(clip(tmp_path / f"{seconds}.mp4", pan, seconds, preset="ultrafast"), *SPHERE)
        tracemalloc.start()
        Inspection(media).finish()
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(20) - peak(4) < 16 * FPS * 1000  # a sketch alone has 98,304 bytes


def test_shipped_scores_are_pinned_and_follow_the_defects(tmp_path):
    view = np.ascontiguousarray(SCENE[100:400, 200:500])
    assert shipped().score(view, "flat", "mono").score == pytest.approx(3.592, abs=5e-3)
    for pixels in (view * 0, RNG.integers(0, 256, (200, 300, 3), np.uint8)):
        assert shipped().score(pixels, "flat", "mono").score <= 1.5
    rating = shipped(fast=True).score(SCENE, *SPHERE)
    assert rating.score == pytest.approx(2.639, abs=5e-3) and rating.defects == []


def test_the_default_gate_stops_a_freeze_and_does_not_mind_a_fade(tmp_path):
    def rated(name, frame):
        path = clip(tmp_path / name, lambda number: np.ascontiguousarray(frame(number)[:, :256]))
        return shipped().score(path, "flat", "mono")

    plain, frozen = rated("a.mp4", pan), rated("b.mp4", passing(PASSING["freeze"][1]))
    faded = rated("c.mp4", lambda number: gained(number, np.clip(2.5 - number / 24, 0, 1)))
    assert frozen.score == pytest.approx(ceiling(frozen.defects)) and frozen.score < min(3, plain.score)
    assert faded.defects == [] and faded.score == pytest.approx(plain.score, abs=0.1)


def test_a_benchmarks_checkpoint_names_defects_and_keeps_its_score():
    scorer = vrqa.Scorer(Path(__file__).parents[1] / "stored/run-1/runs/ridge/seed-0")
    rating = scorer.score(painted(slice(400, None), slice(None)), *SPHERE)
    unchecked = scorer.assess_source(painted(slice(400, None), slice(None)), *SPHERE)[0]
    assert worst(rating.defects).kind == "stitching" and rating.score == scorer.on_scale(unchecked.score)


def test_real_footage_has_no_severe_or_temporal_defect():
    for path in real_data("videos").iterdir():
        defects = Inspection(read_media(path, conceals=True)).finish()
        assert not [defect for defect in defects if defect.severity > SEVERE or defect.kind in TEMPORAL], path
