"""Registers qlower's operators as soon as torch is there, whichever of the two is imported first.

`torch.export.load` looks an operator up by name, and gives no package a turn before that. Importing torch here would
cost seconds, so its import is awaited instead.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def register_with_torch() -> None:
    if hasattr(sys.modules.get("torch"), "library"):
        _register()
    else:
        sys.meta_path.insert(0, _Finder())


def _register() -> None:
    import_module("._torch.operators", __package__)


class _Finder:
    """Finds torch as the other finders do, and lends it a loader."""

    def __init__(self) -> None:
        self._searching = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        # Another package's finder may pass the question on, as this one does.
        if name != "torch" or self._searching:
            return None
        self._searching = True
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    """torch's own loader, which torch gets back before it runs."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if hasattr(module, "library"):
            _register()
