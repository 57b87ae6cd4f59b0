"""All use of Bubblewrap: the program sandbox, its escape probe, and job confinement."""

from importlib import import_module
from typing import TYPE_CHECKING

from sandbox.bubblewrap import SandboxError, bwrap_path
from sandbox.confinement import check_confinement, confine

if TYPE_CHECKING:
    from sandbox.box import Sandbox, probe
    from sandbox.values import Opaque, Result
    from schemas.sandbox import Limits

__all__ = [
    "Limits",
    "Opaque",
    "Result",
    "Sandbox",
    "SandboxError",
    "bwrap_path",
    "check_confinement",
    "confine",
    "probe",
]

# Every confined job imports this package, and few of them run programs.
_LAZY = {
    "Sandbox": "sandbox.box",
    "probe": "sandbox.box",
    "Limits": "schemas.sandbox",
    "Opaque": "sandbox.values",
    "Result": "sandbox.values",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'sandbox' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
