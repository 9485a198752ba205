"""The code's layers, the generated docs and the samples."""

import ast
import functools
import graphlib
import gzip
import re
import runpy
import subprocess
import sys

import pytest
from support import ROOT, SAMPLES, cli

from dltoolkit.diagnosis import rules

# A module imports only from its own package and from the lines below its own.
LAYERS = [
    ["__main__"],
    ["cli"],
    ["__init__"],
    ["api"],
    ["report"],
    ["batch"],
    ["diagnosis"],
    ["analyses"],
    ["ingest", "recording"],
    ["store"],
    ["models"],
    ["db"],
    ["common"],
]
INGEST_LAYERS = [
    ["rederive"],
    ["run"],
    ["enrich", "grouping"],
    ["trace"],
    ["discover", "link"],
    ["formats"],
    ["sidefiles"],
    ["chrome", "perfetto", "xplane", "dialects", "writer"],
    ["source", "stage", "protobuf", "__init__"],
]


@functools.cache
def parsed(path):
    return list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))


def imports(path):
    for node in parsed(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("package", "layers"), [("dltoolkit", LAYERS), ("dltoolkit.ingest", INGEST_LAYERS)]
)
def test_imports_point_one_way(package, layers):
    level = {name: number for number, line in enumerate(layers) for name in line}
    folder = ROOT / package.replace(".", "/")
    for path in folder.rglob("*.py"):
        own = path.relative_to(folder).parts[0].removesuffix(".py")
        for name in imports(path):
            if name.startswith(f"{package}."):
                other = name.removeprefix(f"{package}.").partition(".")[0]
                assert other == own or level[other] > level[own], f"{path} imports {name}"


@functools.cache
def import_graph():
    """The modules of the package that each one imports."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in ROOT.glob("dltoolkit/**/*.py")
    }
    return {
        module: {name if name in paths else name.rpartition(".")[0] for name in imports(path)}
        & paths.keys()
        for module, path in paths.items()
    }


def test_no_modules_import_each_other():
    graphlib.TopologicalSorter(import_graph()).prepare()


def test_nothing_imports_a_rule():
    """So a rule comes and goes with its file."""
    modules = {rule.judge.__module__ for rule in rules.all_rules().values()}
    assert not {module for module, named in import_graph().items() if named & modules}


@pytest.mark.parametrize(
    ("code", "unneeded"),
    [
        ("import dltoolkit; dltoolkit.record", r"duckdb|dltoolkit\.(api|ingest|diagnosis)"),
        (
            "from dltoolkit.cli import app; app(['--help'], standalone_mode=False)",
            r"duckdb|numpy|dltoolkit\.(api|ingest|diagnosis)",
        ),
        (
            "import dltoolkit.cli; dltoolkit.open",
            r"polars|dltoolkit\.(batch|diagnosis\.compare|report\.(fleet|page))",
        ),
        ("import dltoolkit.ingest.perfetto, dltoolkit.ingest.xplane", r"numpy|pyarrow"),
    ],
)
def test_start_up_loads_only_what_is_needed(code, unneeded):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    loaded = subprocess.check_output(command, text=True).split()
    assert "dltoolkit" in loaded
    assert not [name for name in loaded if re.match(unneeded, name)]


def test_each_rule_is_the_module_of_its_name():
    modules = {path.stem for path in ROOT.glob("dltoolkit/diagnosis/rules/*.py")}
    named = {rule.replace("-", "_") for rule in rules.all_rules()}
    assert modules - named == {"__init__", "base"}
    assert named <= modules


def test_the_reference_is_current():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "Run python docs/generate.py"


def test_links_in_the_docs_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *SAMPLES.glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page} links to {target}"


def test_the_readme_shows_the_real_report():
    report = cli("analyze", SAMPLES / "synthetic_gpu.json.gz").stdout
    assert report in (ROOT / "README.md").read_text(encoding="utf-8"), "Run python docs/generate.py"


def test_samples_hold_no_machine_paths():
    for path in SAMPLES.iterdir():
        data = path.read_bytes()
        data = gzip.decompress(data) if path.suffix == ".gz" else data
        assert not re.search(rb"/(home|root|work|tmp|Users)/|site-packages", data), path


def test_no_pattern_meets_the_fault_in_early_possessive_repeats():
    """Before Python 3.11.5, such a group is only right if its last choice fails at once."""
    for path in ROOT.glob("dltoolkit/**/*.py"):
        text = path.read_text(encoding="utf-8").replace("|(?!))*+", "")
        assert not re.search(r"\)[*+?]\+", text), path
