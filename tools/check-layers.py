"""Fails if an #include goes against the layers in ARCHITECTURE.md, or closes a circle of folders.

Usage: check-layers.py [ROOT]
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

# The folders whose headers each folder may include, besides its own and the public ones.
MAY_USE = {
    "base": set[str](),
    "algorithm": {"base"},
    "core": {"base", "algorithm"},
    "store": {"base", "algorithm", "core"},
    "redis": {"base", "algorithm", "core"},
    "rules": {"base"},
    "json": {"base"},
    "oncall": {"base", "json", "rules"},
    "server": {"base", "json", "rules", "oncall"},
    "replay": {"base", "rules"},
    "cli": {"base", "json", "rules", "oncall", "server", "replay"},
}
# These live in other programs, and see only the public headers.
FRONT_ENDS = ["examples", "nginx", "bindings"]


def includes(root: Path, folder: Path) -> Iterator[tuple[str, Path, Path]]:
    """Yields where each include of a header in src/ is, the file that has it, and that header."""
    for path in sorted(folder.rglob("*.[ch]")):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            found = re.match(r'\s*#\s*include\s*["<](.+?)[">]', line)
            if not found:
                continue
            for start in (path.parent, root / "src"):
                header = (start / found[1]).resolve()
                if header.is_file() and header.is_relative_to(root / "src"):
                    yield f"{path.relative_to(root)}:{number}", path, header
                    break


def mistakes(root: Path) -> Iterator[str]:
    src = root / "src"
    uses: dict[Path, set[Path]] = {}
    for place, path, header in includes(root, src):
        user, used = (each.relative_to(src).parts[0] for each in (path, header))
        if user != used and used not in MAY_USE.get(user, ()):
            yield f"{place}: {user} may not use {used}"
        if path.parent != header.parent:
            uses.setdefault(path.parent, set()).add(header.parent)
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as circle:
        folders = (str(folder.relative_to(root)) for folder in reversed(circle.args[1]))
        yield f"these folders form a circle: {' -> '.join(folders)}"
    for name in FRONT_ENDS:
        for place, _, _ in includes(root, root / name):
            yield f"{place}: {name} may use only the public headers"


def main() -> None:
    root = Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parents[1]).resolve()
    sys.exit("\n".join(mistakes(root)) or None)


if __name__ == "__main__":
    main()
