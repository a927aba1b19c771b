"""The embedded datasets: the generator, run on procedural scenes."""

from pathlib import Path

from filelock import FileLock
from PIL import Image

from vrqa.storage import cache_root, digest
from vrqa.synth.generate import generate
from vrqa.synth.scenes import STYLES, render_scene
from vrqa.synth.settings import synth_settings

SCENES_PER_CATEGORY = 10
WIDTH = 256
NOTE = f"Demonstration on {len(STYLES) * SCENES_PER_CATEGORY} procedural scenes at {WIDTH}×{WIDTH // 2}"
FILES_PER_SCENE = {"video": 4, "local": 4, "whole": 2}


def write_scenes(folder: Path, per_category: int, width: int) -> None:
    for category in STYLES:
        (folder / category).mkdir(parents=True, exist_ok=True)
        for index in range(per_category):
            scene = render_scene(category, index, width)
            Image.fromarray(scene).save(folder / category / f"{category.lower()}{index}.png", compress_level=1)


def demo_manifest(kind: str) -> Path:
    """Build the set in the cache unless it is there."""
    settings = synth_settings(kind, {"width": WIDTH, "files_per_panorama": FILES_PER_SCENE[kind]})
    folder = cache_root() / "demo" / digest(settings.plain(), SCENES_PER_CATEGORY)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "set/manifest.csv").exists():
            write_scenes(folder / "scenes", SCENES_PER_CATEGORY, 2 * WIDTH)
            generate(folder / "scenes", folder / "set", settings)
    return folder / "set/manifest.csv"
