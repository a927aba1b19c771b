"""Classes and functions named by their import path."""

import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from vrqa.errors import VrqaError


def import_object(path: str) -> Any:
    """`package.module.Name` or `package.module:Name`. The working directory is searched last."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise VrqaError(f"cannot import {path}: {error}") from error
