"""What the user docs of a release show keeps working.

`interface.txt` lists it: each subject, and after the colon its members. Anything else may change,
and so may a new name until it is released. Run this file when you make a release, to add its names.
"""

import dataclasses
import inspect
import re
import shutil
import tempfile
import textwrap
import typing
from pathlib import Path

from typer.main import get_command

import dltoolkit
from dltoolkit.analyses import all_analyses, public_analyses
from dltoolkit.cli.commands import COMMANDS, app, command
from dltoolkit.common import causes
from dltoolkit.diagnosis import rules
from dltoolkit.report.page.sections import SECTIONS
from dltoolkit.store import library
from dltoolkit.store.schema import TABLES
from dltoolkit.store.schema.fleet import FLEET_TABLES

HERE = Path(__file__).parent
PROMISED = HERE / "interface.txt"


def commands():
    """An argument is known by its place, since its name is never typed. `?` means optional."""
    program = {"dltoolkit": get_command(app)}
    for name, found in (program | {name: command(name) for name in COMMANDS}).items():
        ways = []
        arguments = [p for p in found.params if p.param_type_name == "argument"]
        for place, argument in enumerate(arguments):
            ways += [f"@{place}"] if argument.required else [f"@{place}", f"@{place}?"]
        for option in (p for p in found.params if p not in arguments and not p.hidden):
            choices = option.metavar.split("|") if "|" in (option.metavar or "") else []
            ways += [*option.opts, *option.secondary_opts]
            ways += [f"{option.opts[0]}={choice}" for choice in choices]
        yield f"command {name}", ways


def tables():
    """The reference gives the types of a table's columns, and only the names of a query's."""
    for name, table in (TABLES | public_analyses() | FLEET_TABLES).items():
        typed = (f"{column}:{type_}".replace(" ", "") for column, type_ in table.types.items())
        yield f"table {name}", typed
    for query in library.public_queries():
        columns = query.columns or TABLES[query.reads[0]].columns
        yield f"query {query.name}", [*columns, *(f"${name}" for name in query.parameters)]


def names():
    """The words that programs pass in, or look for in results."""
    yield "rules", rules.all_rules()
    yield "causes", causes.CAUSES
    yield "charts", [name for section in SECTIONS.values() for name in section.charts]
    source = "".join(path.read_text("utf-8") for path in HERE.parent.glob("dltoolkit/**/*.py"))
    yield "variables", re.findall(r'"(DLTOOLKIT_\w+)"', source)


def keys(type_, prefix=""):
    """The fields of a result, which are the keys of its JSON form, at every depth."""
    for inner in typing.get_args(type_):
        yield from keys(inner, prefix)
    if dataclasses.is_dataclass(type_):
        for field in dataclasses.fields(type_):
            if field.name[0] != "_":
                yield prefix + field.name
                yield from keys(field.type, f"{prefix}{field.name}.")


def parameters(function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            yield "**"
        elif parameter.kind is parameter.KEYWORD_ONLY:
            yield parameter.name
        elif parameter.name != "self":
            yield f"{parameter.name}@{place}"
            if parameter.default is not parameter.empty:
                yield f"{parameter.name}@{place}?"


def python():
    for name in dltoolkit.__all__:
        value = getattr(dltoolkit, name)
        members = list(parameters(value) if inspect.isfunction(value) else keys(value))
        for key, member in inspect.getmembers(value) if inspect.isclass(value) else ():
            if key[0] != "_" and inspect.isfunction(member):
                members += [f"{key}({parameter})" for parameter in ("", *parameters(member))]
            elif key[0] != "_" and isinstance(member, property):
                members.append(key)
        yield f"python {name}", members


def loose_keys():
    """Those of dictionaries, which only a result shows."""
    with tempfile.TemporaryDirectory() as folder:
        store = shutil.copytree(HERE / "stores/1", Path(folder, "store"))
        with dltoolkit.open(store) as fleet:
            results = {"FleetReport": fleet.fleet(), "Collocation": fleet.collocate()}
    for name, result in results.items():
        found = []
        for key, value in result.to_dict().items():
            inner = value[0] if value and isinstance(value, list) else value
            found += [key, *(f"{key}.{k}" for k in (inner if isinstance(inner, dict) else ()))]
        yield f"json {name}", found


def interface():
    parts = (*commands(), *python(), *loose_keys(), *names(), *tables())
    return {subject: set(members) for subject, members in parts}


def promised():
    entries = re.findall(r"(?m)^(\S[^:]*):(.*(?:\n .*)*)", PROMISED.read_text())
    return {subject: set(members.split()) for subject, members in entries}


def broken(promises, today):
    gone = {subject: members - today.get(subject, set()) for subject, members in promises.items()}
    return {subject: lost for subject, lost in gone.items() if lost or subject not in today}


def test_nothing_promised_is_gone():
    """If users gain by a break, take the name out of the list and put the step in the changelog."""
    promises = promised()
    assert {"--html", "--format=json"} <= promises["command analyze"]
    assert broken(promises, interface()) == {}


def test_a_lost_name_or_subject_is_noticed_and_a_new_one_is_free():
    promises = {"query a": {"x", "y"}, "python Error": set(), "rules": {"r"}}
    today = {"query a": {"x", "z"}, "rules": {"r", "s"}, "query b": {"x"}}
    assert broken(promises, today) == {"query a": {"y"}, "python Error": set()}


def test_the_reference_names_nothing_internal():
    internal = {query.view for query in library.all_queries() if query.internal}
    internal |= all_analyses().keys() - public_analyses().keys()
    for page in HERE.parent.glob("docs/reference/*.md"):
        assert not internal & set(re.findall(r"`(\w+)`", page.read_text(encoding="utf-8"))), page


def write(promises):
    plain = {"subsequent_indent": "    ", "break_on_hyphens": False, "break_long_words": False}
    lines = (" ".join([f"{subject}:", *sorted(promises[subject])]) for subject in sorted(promises))
    PROMISED.write_text("".join(f"{textwrap.fill(line, 100, **plain)}\n" for line in lines))


if __name__ == "__main__":
    before = promised()
    write(before | {name: found | before.get(name, set()) for name, found in interface().items()})
