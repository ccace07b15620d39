"""Makes `app.x` and `util.x` other names for `longtalk.app.x` and `longtalk.util.x`.

Installing packages of those names would hide a program's own, so this finder offers them only to a program
that has none. longtalk-aliases.pth imports it whenever Python starts, so it imports next to nothing itself.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType


class AliasFinder:
    """Both the finder and the loader of the aliases."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: object = None
    ) -> "ModuleSpec | None":
        top = name.partition(".")[0]
        if top not in ("app", "util"):
            return None
        is_ours = getattr(sys.modules.get(top), "__name__", "") == f"longtalk.{top}"
        if not is_ours and (name != top or self._program_has(top)):
            return None
        from importlib.util import find_spec, spec_from_loader

        if (real := find_spec(f"longtalk.{name}")) is None:
            return None
        is_package = real.submodule_search_locations is not None
        return spec_from_loader(name, self, origin=real.origin, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: "ModuleSpec") -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        """Put the real module in the alias's place, so that both names give the same objects."""
        from importlib import import_module

        sys.modules[module.__name__] = import_module(f"longtalk.{module.__name__}")

    def get_code(self, name: str) -> "CodeType | None":
        """`python -m app.cooking` asks for this."""
        from importlib.util import find_spec

        real = f"longtalk.{name}"
        return find_spec(real).loader.get_code(real)  # type: ignore[union-attr, no-any-return]

    def _program_has(self, name: str) -> bool:
        """Whether `name` is a module, a package, or a plain folder with Python files somewhere in it."""
        specs = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec is None or spec.origin:
            return spec is not None
        folders = spec.submodule_search_locations or ()
        return any(file.endswith(".py") for top in folders for _, _, files in os.walk(top) for file in files)


sys.meta_path.insert(0, AliasFinder())
