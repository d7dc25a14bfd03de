"""scripts/check_layout.py on small planted trees: each of its rules can fail, and only then."""

import subprocess
import sys

import pytest

from support.harness import REPOSITORY

ARCHITECTURE = "docs/internals/architecture.md"
GENERIC = ["lib/predict", "lib/eval", "lib/train", "lib/checkpoint"]
FOLDERS = ["daemon/cmd", "api", "daemon", *GENERIC, "lib/spec", "lib/engine", "lib/nn", "lib/data"]


def architecture(folders):
    rows = "".join(f"| `{folder}/` | its contents |\n" for folder in folders)
    other_table = "| Folder | Contents |\n|---|---|\n| `lib/trees/` | not in the order |\n"
    return f"# Architecture\n\n## Layout\n\n| Folder | Contents |\n|---|---|\n{rows}\n{other_table}"


def includes(*names):
    return "".join(f'#include "{name}"\n' for name in names)


GOOD_TREE = {
    ARCHITECTURE: architecture(FOLDERS),
    "daemon/cmd/main.c": "#include <stdio.h>\n" + includes("api/server.h"),
    "api/server.h": includes("daemon/jobs/job.h"),
    "daemon/jobs/job.h": includes("nn/graph.h") + "struct job {\n    struct graph *graph;\n};\n",
    **{f"{folder}/top.h": includes("spec/spec.h", "data/dataset.h") for folder in GENERIC},
    "lib/spec/spec.h": includes("engine/engine.h"),
    "lib/engine/engine.h": includes("engine/state.h") + "struct graph;\n",
    "lib/engine/state.h": includes("engine/engine.h"),
    "lib/engine/network/network.h": "",
    "lib/nn/graph.h": "struct graph { int nodes; };\nenum { LIMIT };\n",
    "lib/data/dataset.h": "enum { OTHER_LIMIT };\n",
    "lib/data/table/table.h": "",
}


@pytest.fixture
def findings(tmp_path):
    """Returns what the program prints for the good tree with some files added or replaced."""

    def check(files):
        for name, contents in (GOOD_TREE | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(contents)
        command = [sys.executable, REPOSITORY / "scripts" / "check_layout.py", tmp_path]
        done = subprocess.run(command, capture_output=True, text=True, timeout=30)
        lines = (done.stdout + done.stderr).splitlines()
        assert done.returncode == (1 if lines else 0)
        return lines

    return check


def test_a_tree_that_keeps_the_rules_passes(findings):
    assert findings({}) == []


def test_comments_and_strings_are_not_code(findings):
    code = (
        '/*\n#include "api/server.h"\n*/\n// struct job {\nchar q = \'"\', *s = "struct job {";\n'
    )
    assert findings({"lib/data/idx.c": code}) == []


@pytest.mark.parametrize(
    ("path", "line", "header"),
    [
        ("lib/data/idx.c", '#include "nn/graph.h"', "lib/nn/graph.h"),
        ("lib/data/idx.c", '#include "../nn/graph.h"', "lib/nn/graph.h"),
        ("lib/data/table/csv.c", "#  include <train/top.h>", "lib/train/top.h"),
        ("daemon/jobs/job.c", '#include "api/server.h"', "api/server.h"),
    ],
)
def test_an_include_may_not_point_up(findings, path, line, header):
    (finding,) = findings({path: f"/* Two\n * lines. */\n{line}\n"})
    assert finding.startswith(f"{path}:3: includes {header}, but ")


def test_the_order_is_that_of_the_table(findings):
    (finding,) = findings({ARCHITECTURE: architecture(["api", "daemon/cmd", *FOLDERS[2:]])})
    assert finding.startswith("daemon/cmd/main.c:2: includes api/server.h, but api/ is above")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"lib/trees/split.c": ""}, "has no row for lib/trees/"),
        ({ARCHITECTURE: architecture([*FOLDERS, "lib/gone"])}, "lib/gone/, which has no sources"),
        ({ARCHITECTURE: "# Architecture\n"}, "there is no table"),
    ],
)
def test_the_table_lists_the_folders_that_exist(findings, files, words):
    (finding,) = findings(files)
    assert words in finding


@pytest.mark.parametrize("folder", GENERIC)
@pytest.mark.parametrize(
    ("header", "owner"),
    [
        ("nn/graph.h", "one engine"),
        ("engine/network/network.h", "one engine"),
        ("data/table/table.h", "one kind of data"),
    ],
)
def test_a_generic_folder_includes_nothing_specific(findings, folder, header, owner):
    expected = f"{folder}/a.c:1: includes lib/{header}, which belongs to {owner}"
    assert findings({f"{folder}/a.c": includes(header)}) == [expected]


def test_a_header_of_the_network_is_found_through_other_headers(findings):
    chain = "lib/spec/spec.h -> lib/engine/engine.h -> lib/engine/state.h -> lib/nn/graph.h"
    assert findings({"lib/engine/state.h": includes("nn/graph.h")}) == [
        f"{folder}/top.h:1: includes {chain}, which belongs to one engine"
        for folder in sorted(GENERIC)
    ]


@pytest.mark.parametrize(
    "definition",
    [
        "struct job { int id; };",
        "union job\n{ int id; };",
        "typedef enum job { RUNNING } job_state;",
        "struct __attribute__((aligned(64))) job { int id; };",
    ],
)
def test_a_tag_is_defined_once(findings, definition):
    expected = "lib/nn/dense.c:1: the tag job is also defined at daemon/jobs/job.h:2"
    assert findings({"lib/nn/dense.c": definition}) == [expected]
