"""The longtalk memory library. It knows no terminal and no provider."""

if __name__ == "util":
    # The clone's root is on the path. Its modules must not load a second time under that name.
    import sys
    from importlib import import_module
    from pathlib import Path

    sys.path.append(str(Path(__file__).parents[1] / ".package"))  # in case longtalk isn't installed
    import_module("longtalk._aliases")
    sys.modules[__name__] = import_module(f"longtalk.{__name__}")
