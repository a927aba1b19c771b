"""Showing and clearing the cache."""

import shutil

from vrqa.storage import cache_root

PARTS = ("features", "frames", "demo", "digests", "scorer")


def cache_sizes() -> dict[str, int]:
    return {
        part: sum(file.stat().st_size for file in (cache_root() / part).rglob("*") if file.is_file()) for part in PARTS
    }


def clear_cache() -> None:
    """Removes only our own folders, since VRQA_CACHE may name one that holds other things."""
    for part in PARTS:
        if (cache_root() / part).exists():
            shutil.rmtree(cache_root() / part)
