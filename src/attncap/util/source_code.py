"""Reading Python files without running them: what they import, and what they compute."""

import ast
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path


@cache
def imported_files(path: Path) -> tuple[Path, ...]:
    """The files that this one imports anywhere in it, other than installed libraries'."""
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    files: list[Path] = []
    for level, name in _summary(path)[1]:
        top, *inner = name.split(".")
        if level:
            folder: Path | None = path.parents[level - 1]
        elif path.is_relative_to(root / top) or _is_own_neighbour(root, top):
            folder = root
        else:
            folder = _own_folder(top)
        if folder:
            module = folder.joinpath(top, *inner)
            files += filter(Path.is_file, [module.with_suffix(".py"), module / "__init__.py"])
    return tuple(files)


def _is_own_neighbour(root: Path, top: str) -> bool:
    return not _holds_libraries(root) and ((root / top).is_dir() or (root / f"{top}.py").is_file())


@cache
def _own_folder(top: str) -> Path | None:
    """The folder that holds attncap, or a module on PYTHONPATH or in an editable install."""
    spec = None if top in sys.stdlib_module_names else find_spec(top)
    place = spec and next(iter(spec.submodule_search_locations or [spec.origin or ""]), None)
    folder = Path(place).resolve().parent if place else None
    return folder if folder and (top == "attncap" or not _holds_libraries(folder)) else None


@cache
def _holds_libraries(folder: Path) -> bool:
    """Not only this Python's own site-packages: a cluster's modules put others on the path."""
    return any(folder.glob("*.dist-info"))


def meaning(path: Path) -> str:
    """The code without its comments, docstrings, annotations, messages and layout."""
    return _summary(path)[0]


@cache
def _summary(path: Path) -> tuple[str, list[tuple[int, str]]]:
    reader = _WithoutWording()
    return ast.unparse(reader.visit(ast.parse(path.read_bytes()))), reader.imports


class _WithoutWording(ast.NodeTransformer):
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


def statements_for(names: set[str], statements: list[ast.stmt]) -> list[ast.stmt]:
    """Those of a module's statements that define these names, or what they refer to."""
    needed, kept = {*names, "annotations"}, []
    waiting = {place: _defined(statement) for place, statement in enumerate(statements)}
    while found := [place for place, defined in waiting.items() if defined & needed]:
        for place in found:
            needed |= {n.id for n in ast.walk(statements[place]) if isinstance(n, ast.Name)}
            kept.append(place)
            del waiting[place]
    return [statements[place] for place in sorted(kept)]


def _defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.ClassDef | ast.FunctionDef):
        return {statement.name}
    nodes = list(ast.walk(statement))
    imported = {(n.asname or n.name).split(".")[0] for n in nodes if isinstance(n, ast.alias)}
    # Any other statement may change what it mentions, as `CHOICES.append(...)` does.
    is_assignment = isinstance(statement, ast.Assign | ast.AnnAssign)
    targets = [n for n in nodes if isinstance(getattr(n, "ctx", None), ast.Store)]
    changed = [n for part in (targets if is_assignment else [statement]) for n in ast.walk(part)]
    return imported | {n.id for n in changed if isinstance(n, ast.Name)}
