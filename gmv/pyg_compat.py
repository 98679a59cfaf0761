"""Makes PyG 2.8's `MessagePassing` layers constructible on Python 3.15.

PyG's `inspector.eval_type` calls the private `typing._eval_type` without `type_params`, which is
now required. `import gmv` replaces that function, through an import hook if PyG is not loaded yet,
because importing PyG takes seconds. `tests/test_pyg_compat.py` fails once this module can go.
"""

import sys
import typing
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType, SimpleNamespace
from typing import Any

_PACKAGE = "torch_geometric"


def eval_type(value: Any, _globals: dict[str, Any]) -> Any:
    """Evaluate the annotation `value`, and any forward references in it, in `_globals`."""
    annotated = SimpleNamespace(__annotations__={"value": value})
    return typing.get_type_hints(annotated, _globals, include_extras=True)["value"]


def _replace_eval_type(package: ModuleType) -> None:
    package.inspector.eval_type = package.nn.sequential.eval_type = eval_type


class _PatchingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`torch.jit.script", FutureWarning)
            super().exec_module(module)
        _replace_eval_type(module)


class _PatchingFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _PACKAGE:
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin:
            spec.loader = _PatchingLoader(name, spec.origin)
        return spec


def patch_pyg() -> None:
    """Replace `eval_type` now if PyG is loaded, and otherwise when it is imported."""
    if _PACKAGE in sys.modules:
        _replace_eval_type(sys.modules[_PACKAGE])
    else:
        sys.meta_path.insert(0, _PatchingFinder())
