"""A user's Python file: importing it, and telling when its code has changed."""

import ast
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import invalidate_caches
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import JailbenchError, unknown
from .files import digest, read_text

_INSTALLED = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
_seen: dict[Path, str] = {}
"""Each neighbour's text when a user's file was last imported."""


def load_attribute(reference: str, folder: Path) -> Any:
    """What `file.py:name` stands for."""
    file, _, name = reference.rpartition(":")
    path = (folder / Path(file).expanduser()).resolve()
    module = _import(path, read_text(path), code_digest(path))
    if not hasattr(module, name):
        raise unknown(f"name in {file}", name, (k for k, v in vars(module).items() if callable(v)))
    return getattr(module, name)


def code_digest(path: Path) -> str:
    """Of the file, and the modules beside it that it imports. Comments and docstrings aside."""
    return digest([_shape(read_text(it)) for it in _with_neighbours(path)])


@contextmanager
def importable(path: Path) -> Iterator[None]:
    """Let the file import its neighbours. Two may each have a `helper.py`, and get their own."""
    roots = _roots(path)
    for file in _with_neighbours(path)[1:]:
        text = read_text(file)
        for top in {
            file.relative_to(it).parts[0].removesuffix(".py") for it in roots if it in file.parents
        }:
            if _is_another(top, roots) or _seen.get(file, text) != text:
                for name in [it for it in sys.modules if it.partition(".")[0] == top]:
                    del sys.modules[name]
        _seen[file] = text
    sys.path[:0] = added = list(dict.fromkeys(map(str, (roots[-1], roots[0]))))
    invalidate_caches()
    try:
        yield
    finally:
        for folder in filter(sys.path.__contains__, added):
            sys.path.remove(folder)


@cache
def _import(path: Path, source: str, code: str) -> ModuleType:
    """It gets a name of its own, inside its package if it is in one."""
    package = path.parent.relative_to(_roots(path)[-1]).parts
    name = ".".join([*package, f"jailbench_user_{digest(path, source, code)[:12]}"])
    spec = spec_from_file_location(name, path)
    assert spec
    try:
        with importable(path):
            module = sys.modules[name] = module_from_spec(spec)
            exec(compile(source, path, "exec"), vars(module))
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # also a skip or an exit, which would drop the suite unseen
        raise JailbenchError(f"importing {path} raised {type(error).__name__}: {error}") from error
    return module


def _is_another(top: str, roots: list[Path]) -> bool:
    """Whether a module of that name came from another folder of the user's."""
    own = vars(sys.modules[top]) if top in sys.modules else {}
    inside = (it for name, it in list(sys.modules.items()) if name.startswith(f"{top}."))
    files = filter(None, [own.get("__file__"), *(vars(it).get("__file__") for it in inside)])
    return any(
        _is_users(file)
        and not any(
            Path(file).is_relative_to(it / top) or Path(file) == it / f"{top}.py" for it in roots
        )
        for file in files
    )


def _is_users(file: str) -> bool:
    return not any(map(Path(file).is_relative_to, _INSTALLED))


def _roots(path: Path) -> list[Path]:
    """Its folder, then those above it as far as they hold its package."""
    roots = [path.parent]
    while (roots[-1] / "__init__.py").is_file() and roots[-1] != roots[-1].parent:
        roots.append(roots[-1].parent)
    return roots


def _with_neighbours(path: Path) -> list[Path]:
    found, roots = [path], _roots(path)
    for file in found:
        for level, names in _imports(read_text(file)):
            for folder in file.parents[level - 1 : level] if level else [*roots, *_added(path)]:
                files = (_module_file(folder, names[: end + 1]) for end in range(len(names)))
                found += [it for it in files if it and it not in found]
    return found


def _added(path: Path) -> list[Path]:
    """Folders under the file's own that have been put on the import path, such as `lib`."""
    return [
        it
        for it in map(Path, map(os.path.abspath, sys.path))
        if path.parent in it.parents and _is_users(str(it))
    ]


def _module_file(folder: Path, names: list[str]) -> Path | None:
    if names[0] == __name__.partition(".")[0]:  # a suite may lie in a checkout of this package
        return None
    stem = folder.joinpath(*names)
    return next(filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py"))), None)


def _imports(source: str) -> Iterator[tuple[int, list[str]]]:
    for node in ast.walk(_parse(source)):
        if isinstance(node, ast.Import):
            yield from ((0, it.name.split(".")) for it in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = node.module.split(".") if node.module else []
            yield from ((node.level, [*package, it.name]) for it in node.names)


@cache
def _parse(source: str) -> ast.AST:
    try:
        return ast.parse(source)
    except SyntaxError:  # importing it says where
        return ast.Constant(source)


@cache
def _shape(source: str) -> str:
    def is_remark(node: Any) -> bool:
        bare = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        return bare and "__doc__" not in source

    def plain(node: Any) -> Any:
        if not isinstance(node, ast.AST):
            return (
                [plain(it) for it in node if not is_remark(it)]
                if isinstance(node, list)
                else repr(node)
            )
        # Each Python adds fields of its own, which are empty or off in code that an older one ran.
        given = ((name, it) for name, it in ast.iter_fields(node) if (name, it) != ("is_lazy", 0))
        fields = {name: plain(it) for name, it in given if it not in (None, [])}
        return [type(node).__name__, fields]

    return digest(plain(_parse(source)))
