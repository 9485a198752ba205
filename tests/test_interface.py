"""What was released stays: every public name, and stores of every format version.

After adding a name, run this file to add it to the list. Lines are never taken out of the list.
"""

import contextlib
import dataclasses
import functools
import inspect
import re
import shutil
import tempfile
import typing
from pathlib import Path

import duckdb
import pytest
from typer.main import get_command

import dltoolkit
from dltoolkit.analyses import all_analyses, public_analyses
from dltoolkit.cli.commands import COMMANDS, app, command
from dltoolkit.db.database import read_parquet
from dltoolkit.diagnosis import causes, rules
from dltoolkit.report.page.sections import SECTIONS
from dltoolkit.store import library
from dltoolkit.store.catalog import Catalog
from dltoolkit.store.schema import FORMAT_VERSION, TABLES
from dltoolkit.store.schema.fleet import FLEET_TABLES

HERE = Path(__file__).parent
PINNED = HERE / "interface.txt"


def commands():
    """An argument is known by its place, since its name is never typed."""
    program = {"dltoolkit": get_command(app)}
    for name, found in (program | {name: command(name) for name in COMMANDS}).items():
        arguments = [p for p in found.params if p.param_type_name == "argument"]
        for place, argument in enumerate(arguments):
            way = f"command {name} {re.search('[A-Z]+', argument.metavar)[0]} at {place}"
            yield from [way] if argument.required else [way, f"{way} optional"]
        for option in (p for p in found.params if p not in arguments and not p.hidden):
            choices = option.metavar.split("|") if "|" in (option.metavar or "") else []
            yield from (f"command {name} {way}" for way in [*option.opts, *option.secondary_opts])
            yield from (f"command {name} {option.opts[0]} {choice}" for choice in choices)


def tables():
    for name, table in (TABLES | public_analyses() | FLEET_TABLES).items():
        yield from (f"table {name}.{column} {type_}" for column, type_ in table.types.items())
    with contextlib.closing(Catalog([], all_analyses())) as catalog:
        for query in library.public_queries():
            yield f"query {query.name}"
            yield from (f"query {query.name} -p {name}" for name in query.parameters)
            catalog.prepare(query.view)
            result = catalog.db.table(query.view)
            for column, type_ in zip(result.columns, result.types, strict=True):
                yield f"query {query.name}.{column} {type_}"


def names():
    """The words that programs pass in, or look for in results."""
    yield from (f"rule {name}" for name in rules.all_rules())
    yield from (f"cause {name}" for name in causes._CAUSES)
    yield from (f"chart {name}" for section in SECTIONS.values() for name in section.charts)
    for path in HERE.parent.glob("dltoolkit/**/*.py"):
        variables = re.findall(r'"(DLTOOLKIT_\w+)"', path.read_text(encoding="utf-8"))
        yield from (f"variable {name}" for name in variables)


def keys(prefix, type_):
    """The fields of a result, which are the keys of its JSON form, at every depth."""
    for inner in typing.get_args(type_):
        yield from keys(prefix, inner)
    if dataclasses.is_dataclass(type_):
        for field in dataclasses.fields(type_):
            if field.name[0] != "_":
                yield f"{prefix}.{field.name}"
                yield from keys(f"{prefix}.{field.name}", field.type)


def call(prefix, function):
    yield prefix
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        by_place = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {place}"
        if parameter.kind is parameter.VAR_KEYWORD:
            yield f"{prefix}(**)"
        elif parameter.name != "self":
            yield f"{prefix}({parameter.name}){by_place}"
            if by_place and parameter.default is not parameter.empty:
                yield f"{prefix}({parameter.name}){by_place} optional"


def python():
    for name in dltoolkit.__all__:
        value, prefix = getattr(dltoolkit, name), f"python {name}"
        yield from call(prefix, value) if inspect.isfunction(value) else [prefix]
        if inspect.isclass(value):
            yield from keys(prefix, value)
            for key, member in inspect.getmembers(value):
                if key[0] != "_" and inspect.isfunction(member):
                    yield from call(f"{prefix}.{key}", member)
                elif key[0] != "_" and isinstance(member, property):
                    yield f"{prefix}.{key}"


def loose_keys():
    """Those of dictionaries, which only a result shows."""
    with tempfile.TemporaryDirectory() as folder:
        store = shutil.copytree(HERE / f"stores/{FORMAT_VERSION}", Path(folder, "store"))
        with dltoolkit.open(store) as fleet:
            results = {"FleetReport": fleet.fleet(), "Collocation": fleet.collocate()}
    for name, result in results.items():
        for key, value in result.to_dict().items():
            inner = value[0] if value and isinstance(value, list) else value
            yield f"json {name}.{key}"
            yield from (f"json {name}.{key}.{k}" for k in inner) if isinstance(inner, dict) else ()


@functools.cache
def interface():
    return {*commands(), *tables(), *python(), *loose_keys(), *names()}


def pinned():
    return set(PINNED.read_text().splitlines())


def test_nothing_public_is_gone():
    assert sorted(pinned() - interface()) == []


def test_everything_public_is_listed():
    assert sorted(interface() - pinned()) == [], "Run python tests/test_interface.py"


def test_the_reference_names_nothing_internal():
    internal = {query.view for query in library.all_queries() if query.internal}
    internal |= all_analyses().keys() - public_analyses().keys()
    for page in HERE.parent.glob("docs/reference/*.md"):
        assert not internal & set(re.findall(r"`(\w+)`", page.read_text(encoding="utf-8"))), page


def test_the_stored_tables_are_those_of_their_format_version():
    """Or a store that was written before the change would lack a table or a column."""
    stored = {path.stem: path for path in HERE.glob(f"stores/{FORMAT_VERSION}/runs/*/*/*.parquet")}
    described = {}
    for name, path in stored.items():
        columns = duckdb.sql(f"DESCRIBE FROM {read_parquet([path])}").fetchall()
        described[name] = {column: type_ for column, type_, *_ in columns}
    assert described == {name: table.types for name, table in TABLES.items()}, (
        "Raise FORMAT_VERSION, and add a store"
    )


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_store_of_every_version_opens_whole(version, tmp_path):
    """It holds samples, whose making `tests/stores/README.md` describes."""
    store = shutil.copytree(HERE / f"stores/{version}", tmp_path / "store")
    with dltoolkit.open(store) as fleet:
        for name in {path.stem for path in store.glob("runs/*/*/*.parquet")}:
            plain = duckdb.sql(f"FROM '{store}/runs/*/*/{name}.parquet' ORDER BY ALL").pl()
            columns = ", ".join(f'"{column}"' for column in plain.columns)
            assert fleet.sql(f"SELECT {columns} FROM {name} ORDER BY ALL").equals(plain), name
        for name, table in (TABLES | FLEET_TABLES).items():
            assert fleet.sql(f"FROM {name} LIMIT 0").columns == list(table.columns), name
        assert fleet.sql("SELECT count(*) FROM failures").item() == 1
        runs = dict(fleet.sql("SELECT job_id, run_id FROM runs WHERE user = 'user1'").rows())
        assert str(fleet.fleet())
    with dltoolkit.open(store, run=runs["1001"]) as run:
        assert run.analyze().findings[0].rule == "input-stall"


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | interface())))
