#!/usr/bin/env python3
"""Checks that the C sources keep to the architecture. scripts/lint runs it, and it can run alone.

usage: scripts/check_layout.py [REPOSITORY]

1. Each source is in a folder of the layout table in docs/internals/architecture.md, and includes
   only headers of that folder and of those below it in the table.
2. The folders that serve every engine and every kind of data include no header of a single one.
3. No struct, union or enum tag is defined twice, so that a search for a tag finds one type.

It prints a line for each finding, and exits with status 1 if there is any.
"""

import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

ARCHITECTURE = "docs/internals/architecture.md"
SOURCE_FOLDERS = ("lib", "daemon", "api", "clients")
INCLUDE_PATH = (".", "lib", "lib/include")

GENERIC_FOLDERS = ("lib/train/", "lib/checkpoint/", "lib/eval/", "lib/predict/")
# What the generic folders must not include, not even through another header. Each engine has a
# subfolder.
ENGINE_HEADERS = ("lib/nn/*", "lib/engine/*/*")
# What they must not include themselves. Each kind of data has a subfolder, and the other two
# headers would tell which kind a dataset or a preprocessor is.
DATA_KIND_HEADERS = ("lib/data/*/*", "lib/data/format.h", "lib/data/preprocessor_type.h")

COMMENT_OR_LITERAL = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.S)
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">]+)[">]', re.M)
ATTRIBUTE = r"__attribute__\s*\(\([^{};]*?\)\)\s*"
TAG_DEFINITION = re.compile(rf"\b(?:struct|union|enum)\s+(?:{ATTRIBUTE})?(\w+)\s*\{{")


@dataclass(frozen=True)
class Source:
    """What a file includes and defines. Each name is paired with its place, as `path:line`."""

    includes: list[tuple[str, str]]  # the repository's own headers, by their paths from its top
    tags: list[tuple[str, str]]


Sources = dict[str, Source]


def read_layout(root: Path) -> list[str]:
    """The folders of the first table under the heading "Layout", from the top down."""
    section = (root / ARCHITECTURE).read_text().partition("\n## Layout\n")[2].partition("\n#")[0]
    table = re.search(r"(?:^\|.*\n?)+", section, re.M)
    folders = re.findall(r"^\| `([^`]+/)` \|", table[0] if table else "", re.M)
    if not folders:
        raise SystemExit(f"{ARCHITECTURE}: there is no table of folders under the heading Layout")
    return folders


def without_comments(code: str) -> str:
    """Keeps the line numbers, and string literals, since an include's name looks like one."""

    def replace(match: re.Match[str]) -> str:
        return " " + "\n" * match[0].count("\n") if match[0].startswith("/") else match[0]

    return COMMENT_OR_LITERAL.sub(replace, code)


def read_source(root: Path, path: str, all_paths: set[str]) -> Source:
    def find(pattern: re.Pattern[str], code: str) -> Iterator[tuple[str, str]]:
        for match in pattern.finditer(code):
            line = 1 + code.count("\n", 0, match.start())
            yield match[1], f"{path}:{line}"

    code = without_comments((root / path).read_text())
    includes = []
    for name, place in find(INCLUDE, code):
        folders = (posixpath.dirname(path), *INCLUDE_PATH)
        candidates = (posixpath.normpath(f"{folder}/{name}") for folder in folders)
        if header := next((each for each in candidates if each in all_paths), None):
            includes.append((header, place))
    without_literals = COMMENT_OR_LITERAL.sub(lambda match: "\n" * match[0].count("\n"), code)
    return Source(includes, list(find(TAG_DEFINITION, without_literals)))


def read_sources(root: Path) -> Sources:
    files = (file for folder in SOURCE_FOLDERS for file in (root / folder).rglob("*.[ch]"))
    paths = {file.relative_to(root).as_posix() for file in files}
    return {path: read_source(root, path, paths) for path in sorted(paths)}


def folder_of(path: str, layout: list[str]) -> str:
    """The longest folder of the table that holds the file, or "" if none does."""
    return max((folder for folder in layout if path.startswith(folder)), key=len, default="")


def check_table(sources: Sources, layout: list[str]) -> Iterator[str]:
    unlisted = {posixpath.dirname(path) for path in sources if not folder_of(path, layout)}
    for folder in sorted(unlisted):
        yield f"{ARCHITECTURE}: the layout table has no row for {folder}/"
    used = {folder_of(path, layout) for path in sources}
    for folder in layout:
        if folder not in used:
            yield f"{ARCHITECTURE}: the layout table lists {folder}, which has no sources"


def check_order(sources: Sources, layout: list[str]) -> Iterator[str]:
    for path, source in sources.items():
        for header, place in source.includes:
            own, other = folder_of(path, layout), folder_of(header, layout)
            if own and other and layout.index(other) < layout.index(own):
                yield f"{place}: includes {header}, but {other} is above {own} in the layout table"


def matches(path: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(path, pattern) for pattern in patterns)


def chain_to_engine(header: str, sources: Sources) -> list[str]:
    """The shortest chain of includes from `header` to one of ENGINE_HEADERS, or an empty list.

    It does not pass through the generic folders, whose headers get findings of their own.
    """
    chains, seen = [[header]], {header}
    for chain in chains:
        if matches(chain[-1], ENGINE_HEADERS):
            return chain
        if chain[-1].startswith(GENERIC_FOLDERS):
            continue
        for included, _ in sources[chain[-1]].includes:
            if included not in seen:
                seen.add(included)
                chains.append([*chain, included])
    return []


def check_generic_folders(sources: Sources) -> Iterator[str]:
    for path, source in sources.items():
        if not path.startswith(GENERIC_FOLDERS):
            continue
        for header, place in source.includes:
            if chain := chain_to_engine(header, sources):
                yield f"{place}: includes {' -> '.join(chain)}, which belongs to one engine"
            elif matches(header, DATA_KIND_HEADERS):
                yield f"{place}: includes {header}, which belongs to one kind of data"


def check_tags(sources: Sources) -> Iterator[str]:
    places = defaultdict(list)
    for source in sources.values():
        for tag, place in source.tags:
            places[tag].append(place)
    for tag, (first, *others) in places.items():
        for place in others:
            yield f"{place}: the tag {tag} is also defined at {first}"


def main() -> None:
    arguments = sys.argv[1:]
    root = Path(arguments[0]) if arguments else Path(__file__).resolve().parents[1]
    if len(arguments) > 1 or not (root / ARCHITECTURE).is_file():
        raise SystemExit(__doc__)
    layout, sources = read_layout(root), read_sources(root)
    findings = [
        *check_table(sources, layout),
        *check_order(sources, layout),
        *check_generic_folders(sources),
        *check_tags(sources),
    ]
    for finding in findings:
        print(finding)
    sys.exit(1 if findings else 0)


if __name__ == "__main__":
    main()
