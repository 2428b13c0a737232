"""The code that decides a job's result, as digests.

A digest follows a stage's imports, so a mistake here costs a rerun and never a stale number.
"""

import ast
import sys
from collections.abc import Iterable
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from attncap.config.base import Settings
from attncap.config.registry import PACKAGE
from attncap.util.digests import digest, file_digest

# Settings are compared by their values, and the rest decide no result.
EXEMPT = (
    *("__init__.py", "errors.py", "cache/*", "config/*", "data/archives.py", "data/download.py"),
    *("features/hub.py", "training/watching.py", "util/files.py", "util/progress.py"),
)


class Code(Settings):
    """Some files, and all that they import other than installed libraries."""

    roots: list[Path]
    files: dict[Path, str]  # the digest of each one's normalised source
    verbatim: str  # of all their bytes, which is far quicker to check
    # Apart, since `--keep-models` excuses a change of the first alone.
    attncap: str
    plugins: str

    @classmethod
    def of(cls, *roots: Path) -> Self:
        exempt = {path for pattern in EXEMPT for path in PACKAGE.glob(pattern)}
        waiting, files = list(roots), dict[Path, str]()
        while waiting:
            if (path := waiting.pop()) not in files and path not in exempt:
                files[path], imported = _examine(path, file_digest(path))
                waiting += imported
        built_in = {path for path in files if path.is_relative_to(PACKAGE)}
        return cls(
            roots=list(roots),
            files=files,
            verbatim=_verbatim(files),
            attncap=digest(sorted(files[path] for path in built_in)),
            plugins=digest(sorted(files[path] for path in files.keys() - built_in)),
        )

    @property
    def digests(self) -> dict[str, str]:
        return {"attncap": self.attncap, "plugins": self.plugins}

    def as_it_is_now(self) -> Self:
        return self if _verbatim(self.files) == self.verbatim else self.of(*self.roots)

    def edited_since(self, earlier: "Code") -> list[Path]:
        """By content, so that a file which has only moved is not named."""
        known = set(earlier.files.values())
        return sorted(path for path, source in self.files.items() if source not in known)


def _verbatim(files: Iterable[Path]) -> str:
    return digest(*map(file_digest, sorted(files)))


@lru_cache(maxsize=1024)
def _examine(path: Path, content: str) -> tuple[str, list[Path]]:
    """The digest of a file whose bytes have the digest `content`, and the files it imports."""
    if path.suffix != ".py":
        return content, []
    reader = _Normaliser()
    try:
        source = ast.unparse(reader.visit(ast.parse(path.read_bytes())))
    except (OSError, SyntaxError):  # importing it will say what is wrong
        return content, []
    # A report's wording is its result, and making it again is cheap.
    is_report = path.is_relative_to(PACKAGE / "report")
    return content if is_report else digest(source), _imported_files(path, reader.imports)


def _imported_files(path: Path, imports: list[tuple[int, str]]) -> list[Path]:
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    modules = [(root, path.relative_to(root).parent.parts)]
    for level, name in imports:
        top, *inner = name.split(".")
        if level:
            modules.append((path.parents[level - 1], (top, *inner)))
        elif path.is_relative_to(root / top) or _is_neighbour(root, top):
            modules.append((root, (top, *inner)))
        elif folder := _source_folder(top):
            modules.append((folder, (top, *inner)))
    # Importing a module runs every package above it.
    places = {f.joinpath(*parts[: n + 1]) for f, parts in modules for n in range(len(parts))}
    files = (file for place in places for file in (place.with_suffix(".py"), place / "__init__.py"))
    return sorted(filter(Path.is_file, files))


def _is_neighbour(root: Path, top: str) -> bool:
    return not _holds_libraries(root) and ((root / top).is_dir() or (root / f"{top}.py").is_file())


@cache
def _source_folder(top: str) -> Path | None:
    """The folder that holds attncap, or a module on PYTHONPATH or in an editable install."""
    spec = None if top in sys.stdlib_module_names else find_spec(top)
    place = spec and next(iter(spec.submodule_search_locations or [spec.origin or ""]), None)
    folder = Path(place).resolve().parent if place else None
    return folder if folder and (top == "attncap" or not _holds_libraries(folder)) else None


@cache
def _holds_libraries(folder: Path) -> bool:
    """Not only this Python's own site-packages: a cluster's modules put others on the path."""
    return any(folder.glob("*.dist-info"))


class _Normaliser(ast.NodeTransformer):
    """Drops comments, docstrings, annotations, messages and layout, and collects the imports."""

    def __init__(self) -> None:
        self.imports: list[tuple[int, str]] = []

    def visit_Import(self, node: ast.Import) -> ast.AST:
        self.imports += [(0, alias.name) for alias in node.names]
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        package = [node.module] if node.module else []
        names = [*package, *(".".join([*package, alias.name]) for alias in node.names)]
        self.imports += [(node.level, name) for name in names]
        return node

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        value = node.value
        receiver = getattr(getattr(getattr(value, "func", None), "value", None), "id", None)
        return None if isinstance(value, ast.Constant) or receiver in ("log", "logger") else node

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        return ast.Raise()

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        return node  # nothing inside to drop, and not descending keeps a dry run quick
