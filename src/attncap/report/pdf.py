"""The LaTeX tables, compiled as they would be in a paper."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from attncap.errors import AttncapError
from attncap.util.files import atomic_path

_PREAMBLE = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"


def compile_tables(tables: Sequence[Path], output: Path) -> None:
    if not shutil.which("pdflatex"):
        raise AttncapError(f"{output} needs pdflatex, with the packages booktabs and graphicx")
    pages = [path.read_text("utf-8") + r"\clearpage" for path in tables]
    with TemporaryDirectory() as folder:
        source = Path(folder, "tables.tex")
        source.write_text("\n".join([_PREAMBLE, *pages, r"\end{document}"]), "utf-8")
        for _ in "labels", "references":
            command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", source.name]
            if subprocess.run(command, cwd=folder, capture_output=True).returncode:
                log = source.with_suffix(".log").read_text("utf-8", "replace")
                cause = " ".join(log.partition("\n! ")[2].splitlines()[:2])
                raise AttncapError(f"{output}: pdflatex stopped: {cause}")
        with atomic_path(output) as temporary:
            shutil.copyfile(source.with_suffix(".pdf"), temporary)
