"""Names the code that is running, more finely than a release number does."""

import hashlib
import time
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[2]
_IMPORTED_AT = time.time()


@cache
def code_version() -> str:
    """A digest of the code that jobs run, equal wherever the same code is installed."""
    digest = hashlib.sha256((_PACKAGE / "__init__.py").read_bytes())
    for module in _modules():
        digest.update(f"\0{module.relative_to(_PACKAGE).as_posix()}\0".encode() + module.read_bytes())
    return digest.hexdigest()


@cache
def version_is_certain() -> bool:
    """False if the code was edited or upgraded under this process, which then runs some of each."""
    code_version()
    now = time.time()
    return not any(_IMPORTED_AT < module.stat().st_ctime <= now for module in _modules())


def _modules() -> list[Path]:
    # Each by name, since a glob would not enter the symlink of a checkout.
    return sorted(module for name in ("core", "parsers") for module in (_PACKAGE / name).rglob("[!.]*.py"))
