"""A source and its local headers as one text, which a plan can hold and a node can compile."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from harness.core.config import read_bounded
from harness.core.errors import ConfigError

MAX_TEXT_BYTES = 2**16
MAX_WHOLE_CHARACTERS = 2**20

# Comments and strings are matched only to be passed over.
_INCLUDE = re.compile(
    r'/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"'
    r'|^[ \t]*#[ \t]*include[ \t]*(?P<mark>["<])(?P<name>[^">\n]+)[">]',
    re.DOTALL | re.MULTILINE,
)
_ONCE = re.compile(r"(?m)^[ \t]*#[ \t]*pragma[ \t]+once\b")


def read_text(path: Path) -> str:
    """Return a source, a header or a recipe, with plain line ends."""
    data = read_bounded(path, MAX_TEXT_BYTES)
    return "\n".join(data.decode("utf-8-sig", errors="replace").splitlines())


def with_local_headers(path: Path, folders: Sequence[Path]) -> str:
    """Return a file with each header that lies beside it, or in `folders`, where it is included."""
    length = 0

    def expanded(file: Path, within: tuple[Path, ...]) -> str:
        nonlocal length
        text = read_text(file)
        if (length := length + len(text) + 1) > MAX_WHOLE_CHARACTERS:
            raise ConfigError(f"{path} and its headers are past the limit of 1 MiB")

        def included(match: re.Match[str]) -> str:
            if not match["name"]:
                return match[0]
            places = [file.parent, *folders] if match["mark"] == '"' else folders
            found = (place / match["name"] for place in places)
            if not (header := next((each.resolve() for each in found if each.is_file()), None)):
                return match[0]
            if header in within:
                return ""
            inner = f'#line 1 "{header.name}"\n{expanded(header, (*within, header))}'
            if _ONCE.search(inner):
                guard = f"HARNESS_ONCE_{zlib.crc32(bytes(header))}"
                inner = f"#ifndef {guard}\n#define {guard}\n{_ONCE.sub('', inner)}\n#endif"
            line = text.count("\n", 0, match.start()) + 1
            return f'{inner}\n#line {line} "{file.name}"\n'

        return _INCLUDE.sub(included, text)

    return expanded(path, (path.resolve(),))
