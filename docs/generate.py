"""Write the reference pages and the README's report: python docs/generate.py."""

import dataclasses
import inspect
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import dltoolkit
from dltoolkit.analyses import public_analyses
from dltoolkit.api.queries import public as public_queries
from dltoolkit.cli.commands import COMMANDS, command
from dltoolkit.diagnosis import rules
from dltoolkit.store.schema import FORMAT_VERSION, TABLES
from dltoolkit.store.schema.fleet import FLEET_TABLES

ROOT = Path(__file__).parent.parent
FOLDER = ROOT / "docs/reference"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(c.replace("|", r"\|") for c in line) + " |" for line in lines
    )


def schema() -> list[str]:
    blocks = [
        "# Tables",
        f"Store format version {FORMAT_VERSION}. Times are integer nanoseconds, and unknown is "
        "NULL. `kernels` and `device_summary` are [queries](queries.md), which SQL reads like "
        "tables. A table is a Parquet file of each trace, unless it says otherwise.",
    ]
    for name, found in (TABLES | public_analyses() | FLEET_TABLES).items():
        rows = [(f"`{column}`", *spec) for column, spec in found.columns.items()]
        kept = " A [fleet table](../fleet.md#tables)." if name in FLEET_TABLES else ""
        blocks += [
            f"## {name}",
            f"A row is {found.grain}."
            + ("" if name in TABLES else kept or " Computed when first named."),
            table(("Column", "Type", "Meaning"), rows),
        ]
    return blocks


def queries() -> list[str]:
    blocks = [
        "# Queries",
        "Run one with `dltoolkit query NAME PATH`, or name it in SQL without its folder, where it "
        "has its default parameters. You can [add your own](../extending.md). A finding's query "
        "may also name internal ones, which `dltoolkit query NAME` describes and which may change "
        "between releases.",
        table(
            ("Query", "Gives"),
            ((f"[{q.name}](#{q.name.replace('/', '')})", q.title) for q in public_queries()),
        ),
    ]
    for query in public_queries():
        blocks += [f"## {query.name}", f"{query.title}: {query.grain}."]
        if query.view in public_analyses():
            blocks.append(f"Its columns are among the [tables](schema.md#{query.view}).")
        elif rows := [(f"`{name}`", doc) for name, doc in query.columns.items()]:
            blocks.append(table(("Column", "Meaning"), rows))
        if query.parameters:
            known = [(f"`{name}`", str(p.default), p.doc) for name, p in query.parameters.items()]
            blocks.append(table(("Parameter", "Default", "Meaning"), known))
    return blocks


def rule_pages() -> list[str]:
    pages = (f"## {rule.id}\n\n{rule.help}" for rule in rules.all_rules().values())
    return ["# Rules", "`dltoolkit explain RULE` prints the same text.", *pages]


def commands() -> list[str]:
    blocks = ["# Commands"]
    for name in COMMANDS:
        found: Any = command(name)
        rows = [(f"`{_spelling(parameter)}`", parameter.help) for parameter in found.params]
        meaning = inspect.cleandoc(found.help)
        blocks += [f"## dltoolkit {name}", meaning, table(("Argument", "Meaning"), rows)]
    return blocks


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar)
    spellings = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return f"{spellings} {parameter.metavar or ''}".strip()


def python() -> list[str]:
    blocks = ["# Python", "These names are the whole public interface of the package."]
    for name in sorted(set(dltoolkit.__all__) - {"__version__"}, key=lambda n: (n[0].isupper(), n)):
        value = getattr(dltoolkit, name)
        call = _signature(value) if inspect.isfunction(value) else ""
        blocks += [f"## dltoolkit.{name}{call}", inspect.getdoc(value) or ""]
        if dataclasses.is_dataclass(value):
            blocks.append(f"Fields: {', '.join(f'`{f.name}`' for f in dataclasses.fields(value))}.")
        keys = dict.fromkeys(key for base in getattr(value, "__mro__", ()) for key in vars(base))
        if members := [
            (f"`{key}{_signature(member) if callable(member) else ''}`", _first_line(member))
            for key, member in ((key, getattr(value, key, None)) for key in keys if key[0] != "_")
            if inspect.isfunction(member) or isinstance(member, property)
        ]:
            blocks.append(table(("Member", "Gives"), members))
    return blocks


def _signature(function: Any) -> str:
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return str(inspect.Signature(bare))


def _first_line(member: object) -> str:
    return (inspect.getdoc(member) or "").partition("\n")[0]


def write_readme_report() -> None:
    readme = ROOT / "README.md"
    with dltoolkit.open(ROOT / "sample_traces/synthetic_gpu.json.gz") as run:
        block = f"```text\n{run.analyze()}\n```"
    text = readme.read_text(encoding="utf-8")
    readme.write_text(re.sub(r"(?s)```text\n.*?```", lambda _: block, text, count=1), "utf-8")


def pages() -> dict[Path, str]:
    note = "<!-- Written by docs/generate.py. Edit the source, and run that. -->"
    made = {"schema": schema, "queries": queries, "rules": rule_pages}
    made |= {"commands": commands, "python": python}
    return {
        FOLDER / f"{name}.md": "\n\n".join([note, *make()]) + "\n" for name, make in made.items()
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
    write_readme_report()
