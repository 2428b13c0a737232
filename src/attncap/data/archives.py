"""Unpacking an archive that cannot be trusted."""

import shutil
import stat
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from attncap.data.download import require_space
from attncap.errors import InputError
from attncap.util.progress import progress


def unpack(archive: Path, folder: Path) -> None:
    """Unpack a zip archive as `folder`, which appears only once it is complete."""
    unfinished = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(unfinished, ignore_errors=True)  # what a killed job left
    try:
        with zipfile.ZipFile(archive) as opened:
            members = opened.infolist()
            for member in members:
                _refuse_escape(archive, member)
            # zipfile never yields more than the size that an entry declares.
            needed = sum(member.file_size for member in members)
            require_space(folder.parent, needed, f"unpacking {archive.name}")
            unfinished.mkdir(parents=True)
            for member in progress(members, f"Unpacking {archive.name}", unit="file"):
                if not member.filename.startswith("__MACOSX/"):
                    opened.extract(member, unfinished)
        unfinished.replace(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"{archive}: not a readable zip archive ({error}). Delete it and check its source"
        ) from error
    except OSError as error:
        raise InputError(f"{folder}: cannot unpack {archive.name} ({error})") from error
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)


def _refuse_escape(archive: Path, member: zipfile.ZipInfo) -> None:
    path = PureWindowsPath(member.filename)  # which knows both slashes, and drive letters
    if path.anchor or ".." in path.parts or stat.S_ISLNK(member.external_attr >> 16):
        raise InputError(
            f"{archive}: the entry {member.filename!r} is a link or leads outside its folder, so "
            "nothing was unpacked"
        )
