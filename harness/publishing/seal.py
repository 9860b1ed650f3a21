"""SHA-256 sums and the archive. What is read here may come from a stranger."""

import hashlib
import os
import re
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.core.errors import DataError
from harness.dataset.manifest import read_small
from harness.publishing.structure import SUMS

MAX_FILES = 100_000
MAX_EXPANSION = 100
SMALL_BYTES = 64 * 2**20
BLOCK_BYTES = 2**20
# ZIP leaves its headers unchecked, so the comment is this and the SHA-256 of all before it.
MARK = b"sha256:"
SEAL_BYTES = len(MARK) + 64

_PATH = re.compile(r"([A-Za-z0-9][\w.-]{0,199}/){0,7}[A-Za-z0-9][\w.-]{0,199}", re.ASCII)


class DamagedError(DataError):
    """The deposit is not what was published."""


def digest(file: Path) -> str:
    """Return a file's SHA-256 sum."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def digests(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Return the SHA-256 sum of each of these files in `folder`."""
    names = sorted(names)
    with ThreadPoolExecutor() as pool:
        return dict(zip(names, pool.map(lambda name: digest(folder / name), names), strict=True))


def files_in(folder: Path) -> list[str]:
    """Return the relative paths of all files. A link or a device is refused, never followed."""
    names: list[str] = []
    pending, count = [""], 0
    while pending:
        with os.scandir(folder / (prefix := pending.pop())) as entries:
            for entry in entries:
                if (count := count + 1) > MAX_FILES:
                    raise DataError(f"{folder} holds more than the limit of {MAX_FILES:,} files")
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{prefix}{entry.name}/")
                elif entry.is_file(follow_symlinks=False):
                    names.append(prefix + entry.name)
                else:
                    raise DamagedError(f"{prefix}{entry.name} is a link or a device, not a file")
    return sorted(names)


def write_sums(folder: Path, sums: dict[str, str]) -> None:
    """Write the sums as `sha256sum` does."""
    (folder / SUMS).write_bytes("".join(f"{sums[n]}  {n}\n" for n in sorted(sums)).encode())


def read_sums(folder: Path) -> dict[str, str]:
    """Read the sums. Only what `write_sums` writes is accepted, so a change here is seen too."""
    *lines, rest = read_small(folder / SUMS).decode(errors="replace").split("\n", MAX_FILES)
    sums: dict[str, str] = {}
    for number, line in enumerate([*lines, rest] if rest else lines, 1):
        value, _, name = line.partition("  ")
        sound = re.fullmatch("[0-9a-f]{64}", value) and _PATH.fullmatch(name)
        if not sound or name in sums or number > len(lines):
            raise DamagedError(f"{SUMS} is damaged at line {number}")
        sums[name] = value
    return sums


def write_archive(folder: Path, root: str, file: Path) -> None:
    """Write a ZIP file whose bytes depend only on the files' names and contents."""
    # Level 1 is several times faster than the default, and numbers hardly pack better.
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name in files_in(folder):
            packed = name.endswith(".parquet")
            archive.compression = zipfile.ZIP_STORED if packed else zipfile.ZIP_DEFLATED
            large = (folder / name).stat().st_size > zipfile.ZIP64_LIMIT // 2
            # Opened by name, a member is dated 1980 and has no owner.
            with (
                (folder / name).open("rb") as source,
                archive.open(f"{root}/{name}", "w", force_zip64=large) as member,
            ):
                shutil.copyfileobj(source, member, BLOCK_BYTES)
            archive.getinfo(f"{root}/{name}").external_attr = (stat.S_IFREG | 0o644) << 16
        archive.comment = bytes(SEAL_BYTES)
    os.truncate(file, file.stat().st_size - SEAL_BYTES)
    seal = MARK + digest(file).encode()
    with file.open("ab") as out:
        out.write(seal)


def unpack(file: Path, folder: Path) -> bool:
    """Extract an archive's one folder as `folder`. Return whether `publish` packed it."""
    try:
        with zipfile.ZipFile(file) as archive:
            sealed = _check_seal(file, archive.comment)
            members = [member for member in archive.infolist() if not member.is_dir()]
            _check_size(file, members, folder.parent)
            roots = {member.filename.partition("/")[0] for member in members}
            for member in members:
                name = member.filename.partition("/")[2] if len(roots) == 1 else member.filename
                plain = stat.S_IFMT(member.external_attr >> 16) in (0, stat.S_IFREG)
                if not (_PATH.fullmatch(name) and plain):
                    raise DamagedError(f"the archive holds {member.filename!r}, as no deposit does")
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise DamagedError(f"{name} is packed by a method that has no bound on memory")
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, (folder / name).open("xb") as out:
                    shutil.copyfileobj(source, out, BLOCK_BYTES)
    except (FileExistsError, NotADirectoryError) as error:
        raise DamagedError(f"the archive holds {Path(error.filename).name} twice") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise DamagedError(f"the archive cannot be unpacked: {error}") from None
    folder.mkdir(exist_ok=True)
    return sealed


def _check_seal(file: Path, comment: bytes) -> bool:
    left = file.stat().st_size - SEAL_BYTES
    with file.open("rb") as content:
        content.seek(max(left, 0))
        seal = content.read()
        if not seal.startswith(MARK) and len(comment) != SEAL_BYTES:
            return False
        content.seek(0)
        total = hashlib.sha256()
        while left > 0 and (block := content.read(min(left, BLOCK_BYTES))):
            total.update(block)
            left -= len(block)
    if seal != MARK + total.hexdigest().encode():
        raise DamagedError("the archive has changed: it does not match its own SHA-256 sum")
    return True


def _check_size(file: Path, members: list[zipfile.ZipInfo], scratch: Path) -> None:
    """`zipfile` never gives more of a member than its declared size."""
    size = sum(member.file_size for member in members)
    if len(members) > MAX_FILES:
        raise DataError(f"{file} holds more than the limit of {MAX_FILES:,} files")
    if size > max(SMALL_BYTES, MAX_EXPANSION * file.stat().st_size):
        raise DataError(
            f"{file} would unpack to {size >> 20} MiB, past the limit of {MAX_EXPANSION} times "
            "its size",
            "if you trust it, unpack it and verify the folder",
        )
    if 2 * size > shutil.disk_usage(scratch).free:
        raise DataError(
            f"checking {file} needs {size >> 19} MiB in {scratch.parent}", "point TMPDIR elsewhere"
        )
