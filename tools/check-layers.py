"""Fails if code goes against the layers in ARCHITECTURE.md, or if files or folders form a circle.

Usage: check-layers.py [ROOT]
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

RULES = {"metering", "overload", "rules", "rules/request", "rules/config", "rules/engine"}
# The folders whose headers each folder may include, besides its own, base's and the public ones.
# A folder that is not listed belongs to the one around it.
MAY_USE = {
    "base": set[str](),
    "limit": set[str](),
    "core": {"limit"},
    "table/file": set[str](),
    "table": {"limit", "core", "table/file"},
    "table/store": {"limit", "core", "table"},
    "redis": {"limit", "core"},
    "overload": set[str](),
    "metering": set[str](),
    "rules": {"metering", "overload"},
    "rules/request": {"metering", "rules"},
    "rules/config": {"metering", "rules", "rules/request"},
    "fleet": {"rules", "rules/request"},
    "rules/engine": RULES | {"fleet"},
    "json": set[str](),
    "fleet/oncall": RULES | {"fleet", "json"},
    "billing": RULES | {"json"},
    "server": RULES | {"billing", "fleet", "fleet/oncall", "json"},
    "replay": RULES | {"fleet"},
    "cli": RULES | {"billing", "fleet", "fleet/oncall", "json", "server", "replay"},
}
# Of these folders, others may include just one header.
ONLY_HEADER = {
    "metering": "metering.h",
    "overload": "overload.h",
    "rules": "ruleset.h",
    "rules/request": "request.h",
    "rules/config": "config.h",
    "rules/engine": "engine.h",
    "fleet": "fleet.h",
    "fleet/oncall": "oncall.h",
}
# These are exceptions to that.
SECOND_HEADERS = {"fleet/events.h"}
# These live in other programs, and see only the public headers.
FRONT_ENDS = ["examples", "nginx", "bindings"]
FILES_MAX = 40

COMMENT_OR_STRING = re.compile(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.S)
DEFINITION = re.compile(r"^(?:\w[^;{}=]*?[ *\n])?(\w+)\([^;{}]*\)\n\{", re.M)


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


def layer_of(src: Path, path: Path) -> str:
    folders = [folder.as_posix() for folder in path.relative_to(src).parents]
    return next((folder for folder in folders if folder in MAY_USE), folders[0])


def calls(src: Path) -> dict[Path, set[Path]]:
    """For each C file, the others whose functions it names."""
    code = {path: COMMENT_OR_STRING.sub("", path.read_text()) for path in sorted(src.rglob("*.c"))}
    own = {path: list(DEFINITION.finditer(text)) for path, text in code.items()}
    homes = {
        found[1]: path
        for path in code
        for found in own[path]
        if not re.search(r"\b(static|FAST|SLOW)\b", found[0].partition(found[1] + "(")[0])
    }
    return {
        path: {
            homes[name]
            for name in set(re.findall(r"(?<![.>\w])\w+", text)) - {found[1] for found in own[path]}
            if name in homes
        }
        for path, text in code.items()
    }


def circles(root: Path, uses: dict[Path, set[Path]]) -> Iterator[str]:
    while True:
        try:
            TopologicalSorter(uses).prepare()
            return
        except CycleError as error:
            circle = error.args[1][::-1]
            names = (str(path.relative_to(root)) for path in circle)
            yield f"these form a circle: {' -> '.join(names)}"
            uses[circle[0]].remove(circle[1])


def mistakes(root: Path) -> Iterator[str]:
    src = root / "src"
    folders: dict[Path, set[Path]] = {}
    headers: dict[Path, set[Path]] = {}
    for place, path, header in includes(root, src):
        user, used = layer_of(src, path), layer_of(src, header)
        if used not in {user, "base", *MAY_USE.get(user, ())}:
            yield f"{place}: {user} may not use {used}"
        elif (
            user != used
            and header.name != ONLY_HEADER.get(used, header.name)
            and header.relative_to(src).as_posix() not in SECOND_HEADERS
        ):
            yield f"{place}: of {used}, others may include only {ONLY_HEADER[used]}"
        headers.setdefault(path, set()).add(header)
        if path.parent != header.parent:
            folders.setdefault(path.parent, set()).add(header.parent)
    for uses in (folders, headers, calls(src)):
        yield from circles(root, uses)
    for folder in sorted({path.parent for path in src.rglob("*.c")}):
        if (count := len(list(folder.glob("*.[ch]")))) > FILES_MAX:
            yield f"{folder.relative_to(root)} has {count} C files; split it by job"
    for name in FRONT_ENDS:
        for place, _, _ in includes(root, root / name):
            yield f"{place}: {name} may use only the public headers"


def main() -> None:
    root = Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parents[1]).resolve()
    sys.exit("\n".join(mistakes(root)) or None)


if __name__ == "__main__":
    main()
