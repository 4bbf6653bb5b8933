"""Lets a user's own module `pipeline` and our package of that name live in one process."""

import sys
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from pkgutil import iter_modules
from types import ModuleType
from typing import Any

OURS = Path(__file__).resolve().parents[1] / "pipeline"


def share_the_name_pipeline() -> None:
    """Make our submodules importable where a user's module `pipeline` hides our package.

    `import pipeline.x` then gives our submodule, and reading `pipeline.x` gives the user's attribute.
    """
    spec = find_spec("pipeline")
    if spec is None or (spec.origin and Path(spec.origin).resolve().parent == OURS):
        return
    ours = {module.name for module in iter_modules([str(OURS)])} - {"__main__"}
    if shared_names := ours & {module.name for module in iter_modules(spec.submodule_search_locations or [])}:
        raise ImportError(
            f"Your package `pipeline` and that of tars both have {', '.join(sorted(shared_names))}, so one would hide "
            "the other. Rename your package, or run tars as a command."
        )
    imported = sys.modules.get("pipeline")

    @cache
    def theirs() -> ModuleType:
        """Load the user's module on first use, and no sooner, since it may be the very script that imports us."""
        return imported or _load(spec)

    class Shared(ModuleType):
        def __getattr__(self, name: str) -> Any:
            if name.startswith("__") and name != "__all__":
                raise AttributeError(name)
            return getattr(theirs(), name)

        def __setattr__(self, name: str, value: Any) -> None:
            # Python hangs each of our submodules on its parent, where it would replace a name of theirs.
            if value is not sys.modules.get(f"pipeline.{name}", self):
                setattr(theirs(), name, value)

    shared = Shared("pipeline")
    vars(shared).update(__path__=[str(OURS), *(spec.submodule_search_locations or ())], __spec__=spec)
    sys.modules["pipeline"] = shared


def _load(spec: ModuleSpec) -> ModuleType:
    module = module_from_spec(spec)
    if spec.loader:
        spec.loader.exec_module(module)
    return module
