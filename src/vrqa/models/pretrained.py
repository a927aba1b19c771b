"""Where a trunk's weights lie. The models that vrqa names are pinned by revision and hash."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from vrqa.errors import VrqaError

# These files are never replaced, since checkpoints name them.
SHIPPED_TRUNKS = {
    name: Path(__file__).parent / "weights" / f"{name}.safetensors" for name in ("fidelity", "compact", "exposure")
}
HUB_FILE = "model.safetensors"


class Pin(NamedTuple):
    revision: str
    sha256: str


PINS = {
    "resnet18.tv_in1k": Pin(
        "bbd144b3e5565108aad885f145491d11bc6ce807", "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81"
    ),
    "resnet34.a1_in1k": Pin(
        "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf", "829a220f9529d2b1ffdc8719d3273463001e0daf411eaf1916865d9db62c0ed2"
    ),
    "resnet50.a1_in1k": Pin(
        "767268603ca0cb0bfe326fa87277f19c419566ef", "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"
    ),
    "convnext_tiny.fb_in22k_ft_in1k": Pin(
        "bc48a87f119bae1b06418f5340bfa97ef75d4609", "77b619e187de71bce58721689da0c009e84cc20677293d7d43105307e34d868a"
    ),
    "tf_efficientnet_b0.ns_jft_in1k": Pin(
        "625afb926af7ee851c12bdfef4520d7b2ba679d5", "ca6fd4de70b4777557e7deca534935b5db289946d55c98c0b589c9c399771510"
    ),
    "vit_small_patch14_dinov2.lvd142m": Pin(
        "4610ca143709d58a633b6397a74412c2c3842454", "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081"
    ),
}


def first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]


@lru_cache(maxsize=64)
def _sha256(path: Path, *untouched_since: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sha256_of(path: Path) -> str:
    """It is remembered in memory alone, since scoring needs no cache folder."""
    status = path.stat()
    return _sha256(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def local_weights(file: str) -> Path:
    if not Path(file).is_file():
        raise VrqaError(
            f"{file}: no such weights file; put it there, or correct encoder.weights in the settings or in model.json"
        )
    return Path(file)


def _cached(repository: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(repository, HUB_FILE, revision=revision)
    except ValueError:  # no repository can have that name
        return None
    return Path(found) if isinstance(found, str) else None


def _download(repository: str, revision: str | None) -> Path | None:
    """None if the repository keeps its weights in another format."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    try:
        return Path(hf_hub_download(repository, HUB_FILE, revision=revision))
    except Exception as error:  # the Hub's client and its transports each raise their own kinds
        if not revision and isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
            return None
        command = f"hf download {repository} {HUB_FILE}" + (f" --revision {revision}" if revision else "")
        raise VrqaError(
            f"cannot download the weights of {repository} ({first_line(error)}); check the network, or run "
            f"`{command} --cache-dir FOLDER` where there is one, copy FOLDER here and set HF_HUB_CACHE=FOLDER"
        ) from error


def _pinned_weights(name: str) -> Path | None:
    repository, pin = f"timm/{name}", PINS[name]
    for revision in (pin.revision, "main"):  # another program may have fetched the same bytes from a later revision
        if (file := _cached(repository, revision)) and sha256_of(file) == pin.sha256:
            return file
    file = _download(repository, pin.revision)
    if file and sha256_of(file) != pin.sha256:
        raise VrqaError(
            f"{file.resolve()} is not the published weights of {name}, whose SHA-256 is {pin.sha256}; "
            "delete it, and they are downloaded again"
        )
    return file


def is_timm_model(name: str) -> bool:
    """Importing timm takes seconds, so what is pinned or downloaded answers first."""
    if name in PINS or _cached(f"timm/{name}", None):
        return True
    import timm

    return timm.is_model(name)


def check_timm_name(name: str) -> None:
    import timm

    if name not in timm.list_pretrained(name) + timm.list_models(name, pretrained=False):
        raise VrqaError(
            f"{name!r} is not a timm model name such as resnet18.tv_in1k, nor `compact`, `fidelity`, `exposure`, "
            "`filters`, `niqe` or an import path such as my_module.Net"
        )


def timm_weights(name: str) -> Path | None:
    """The file of a timm model, or None if only timm can fetch it. What is here is used without asking the Hub."""
    if name in PINS:
        return _pinned_weights(name)
    if file := _cached(f"timm/{name}", None):
        return file
    import timm

    check_timm_name(name)
    config = timm.models.get_pretrained_cfg(name)
    if not config or not config.hf_hub_id:
        return None
    if (tagged := config.hf_hub_id.removeprefix("timm/")) in PINS:
        return _pinned_weights(tagged)
    return _cached(config.hf_hub_id, None) or _download(config.hf_hub_id, None)
