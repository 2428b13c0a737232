"""Running pycocoevalcap's jars so that a failure is a message, never a hang or a wrong score."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from attncap.errors import AttncapError, MissingDependencyError

HOW_TO_GET_JAVA = (
    "install Java 8 or later, for example with `conda install -c conda-forge openjdk` or "
    "`apt install default-jre-headless`"
)

# With a decimal comma METEOR cannot read its own numbers back, and Turkish lowers "I" differently.
_LOCALE = (
    "-Duser.language=en",
    "-Duser.country=US",
    "-Duser.language.format=en",
    "-Duser.country.format=US",
    "-Dfile.encoding=UTF-8",
    "-Dstdout.encoding=UTF-8",
)
# The optimising compiler does not repay its time in runs this short. Performance data goes to a
# shared folder, about which Java in a container may print warnings among the results.
_OPTIONS = ("-Xmx2G", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")

# Only a Java that has stopped working takes this long.
_BASE_SECONDS = 300.0
_SECONDS_PER_LINE = 0.1


class JavaError(AttncapError):
    """Java is there, but did not do its work."""


def find_java() -> str | None:
    """Look on PATH, under JAVA_HOME, then in this Python's environment, activated or not."""
    folders = os.get_exec_path()
    if home := os.environ.get("JAVA_HOME"):
        folders.append(str(Path(home, "bin")))
    folders.append(str(Path(sys.executable).parent))
    found = filter(None, (shutil.which("java", path=folder or ".") for folder in folders))
    paths = (str(Path(java).absolute()) for java in found)
    return next((java for java in paths if not _is_stub(java)), None)


@cache
def _is_stub(java: str) -> bool:
    """macOS has a `java` even without Java. Any other failure is left for the user to see."""
    try:
        done = subprocess.run(
            [java, "-version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=2
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return bool(re.search(rb"locate a Java Runtime|No Java runtime present", done.stderr))


def require_java() -> str:
    if java := find_java():
        return java
    raise MissingDependencyError(
        f"the official scorer needs Java, and none was found: {HOW_TO_GET_JAVA}. "
        "The fast scorer (--fast) needs none, and leaves out METEOR."
    )


def run_jar(
    jar: Path, arguments: Sequence[str], lines: Sequence[str], answers: int | None = None
) -> list[str]:
    """Feed lines to a class in a jar, and return as many lines back, or `answers` if given."""
    java = require_java()
    environment = os.environ | {"LC_ALL": "C.UTF-8"}  # so that Java can spell any path
    if "_JAVA_OPTIONS" in environment:  # it overrules the command line
        environment["_JAVA_OPTIONS"] += " " + " ".join(_LOCALE)
    limit = _BASE_SECONDS + _SECONDS_PER_LINE * len(lines)

    def failure(what: str, errors: bytes = b"") -> JavaError:
        printed = [line for line in errors.decode(errors="replace").splitlines() if line.strip()]
        causes = [line.strip()[:200] for line in printed if not line.startswith("\tat ")][-3:]
        detail = f": {' / '.join(causes)}" if causes else ""
        return JavaError(
            f"Java ({java}) {what} while running {jar.name}{detail}. "
            "The fast scorer (--fast) needs no Java."
        )

    try:
        done = subprocess.run(
            # From the jar's own folder, since a class path cannot hold a colon.
            [java, *_OPTIONS, *_LOCALE, "-cp", jar.name, *arguments],
            cwd=jar.parent,
            env=environment,
            input="".join(f"{line}\n" for line in lines).encode(errors="replace"),
            capture_output=True,
            timeout=limit,
        )
    except subprocess.TimeoutExpired:
        raise failure(f"gave no answer in {limit:.0f} seconds") from None
    except OSError as error:
        raise failure(f"could not start ({error.strerror})") from error
    if done.returncode < 0:
        raise failure(f"was killed by signal {-done.returncode}", done.stderr)
    if done.returncode:
        # Java reports a failure to start, such as too little memory, on standard output.
        raise failure(f"stopped with status {done.returncode}", done.stderr or done.stdout)
    output = [line.decode(errors="replace") for line in done.stdout.splitlines()]
    expected = len(lines) if answers is None else answers
    if len(output) != expected:
        raise failure(f"gave {len(output)} lines in place of {expected}", done.stderr)
    return output
