"""Digests of the code that decides each stage's result, so that Snakemake reruns what must be.

Comments, docstrings, annotations, messages and layout do not count: a long run must not be lost
to a reworded sentence.
"""

import ast
import hashlib
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]

_SEARCH = ["search.py", "decoding.py"]
_PIXELS = ["data/images.py", "features/network.py", "features/batching.py"]
_GRID = [*_PIXELS, "features/backbones.py", "features/grids.py"]
SOURCES = {
    "scenes": ["data/scenes.py"],
    "prepare": [
        *(f"data/{name}.py" for name in ("captions/*", "image_files", "splits", "text", "tokens")),
        "stages/data.py",
    ],
    "timm": _GRID,
    "transformers": _GRID,
    "detr": [*_GRID, "features/regions.py"],
    "fixed_boxes": [*_GRID, "features/regions.py"],
    "detectron2": [*_PIXELS, "features/faster_rcnn.py"],
    "imported": ["features/imported.py", "features/matching.py"],
    "dino": [*_PIXELS, "features/backbones.py", "features/saliency.py", "features/maps.py"],
    "folder": ["features/maps.py", "features/matching.py"],
    "train": [
        *_SEARCH,
        *(f"training/{name}.py" for name in ("batches", "loop", "objectives", "optimisation")),
        "training/validation.py",
        "metrics/ngrams.py",
        "metrics/reward.py",
        "data/vocabulary.py",
        "seeding.py",
        "models/__init__.py",
        "models/machinery/*.py",
    ],
    "decode": [*_SEARCH, "stages/decode.py"],
    "score": [
        *(f"metrics/{name}.py" for name in ("evaluation", "fast", "meteor", "ngrams", "official")),
        *("metrics/record.py", "metrics/statistics.py", "data/tokens.py", "stages/score.py"),
    ],
    "report": [
        "report/*.py",
        "report/*.csv",
        "report/templates/*",
        "metrics/bootstrap.py",
        "stages/report.py",
    ],
}


def code_digest(stage: str, family: str | None = None) -> str:
    """For a stage in `SOURCES`, and a model family's file with the model files that it imports."""
    files = {path for pattern in SOURCES[stage] for path in PACKAGE.glob(pattern)}
    if family is not None:
        files |= _model_files(PACKAGE / "models" / f"{family}.py")
    # A report's wording is its result, and making it again is cheap.
    parts = (path.read_bytes() if stage == "report" else _meaning(path) for path in sorted(files))
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]


@cache
def _model_files(path: Path) -> frozenset[Path]:
    imports = (
        node for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.ImportFrom)
    )
    modules = (node.module or "" for node in imports)
    names = (name.split(".")[2] for name in modules if name.startswith("attncap.models."))
    others = (path.with_name(f"{name}.py") for name in names)
    return frozenset({path}).union(*(_model_files(other) for other in others if other.is_file()))


@cache
def _meaning(path: Path) -> bytes:
    return ast.unparse(_WithoutWording().visit(ast.parse(path.read_bytes()))).encode()


class _WithoutWording(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        value = node.value
        receiver = getattr(getattr(getattr(value, "func", None), "value", None), "id", None)
        return None if isinstance(value, ast.Constant) or receiver in ("log", "logger") else node

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        return ast.Raise()

    def visit_Import(self, node: ast.AST) -> None:
        return None

    def visit_ImportFrom(self, node: ast.AST) -> None:
        return None

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        return node  # nothing inside to drop, and not descending keeps a dry run quick
