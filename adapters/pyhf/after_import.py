"""Change a module that is optional or slow to import, but only once the user imports it."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from typing import Any


def after_import(module_name: str, mend: Callable[[Any], None]) -> None:
    class Loader(SourceFileLoader):
        def exec_module(self, module: Any) -> None:
            super().exec_module(module)
            mend(module)

    class Finder:
        def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
            spec = PathFinder.find_spec(name, path) if name == module_name else None
            if spec and spec.origin:
                spec.loader = Loader(name, spec.origin)
            return spec

    if module_name in sys.modules:
        mend(sys.modules[module_name])
    else:
        sys.meta_path.insert(0, Finder())
