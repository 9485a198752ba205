"""The files of `queries/`: a TOML header in comments, then one SELECT or one macro."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path

from dltoolkit.common.errors import QueryError, suggest
from dltoolkit.db.database import literal

Value = int | float | str


@dataclass(frozen=True)
class Parameter:
    default: Value
    doc: str


@dataclass(frozen=True)
class Query:
    name: str  # The path below `queries/`, such as `device/copies`.
    title: str
    grain: str
    reads: list[str]
    parameters: dict[str, Parameter]
    columns: dict[str, str]
    cached: bool  # Kept as a table once computed, because other queries read it repeatedly.
    internal: bool  # A step towards other queries or a rule: not listed, and not promised.
    empty: str  # What it can mean that there are no rows.
    body: str

    @property
    def view(self) -> str:
        """Its name in SQL."""
        return self.name.rpartition("/")[2]

    @property
    def is_macro(self) -> bool:
        return self.body.startswith("CREATE MACRO")

    @property
    def definition(self) -> str:
        """What follows CREATE."""
        if self.is_macro:
            return self.body.removeprefix("CREATE")
        return f"{'TABLE' if self.cached else 'VIEW'} {self.view} AS {self.select()}"

    def select(self, arguments: Mapping[str, object] | None = None) -> str:
        """The SELECT with each `$parameter` replaced by its argument or its default."""
        values = {name: parameter.default for name, parameter in self.parameters.items()}
        for name, value in (arguments or {}).items():
            if name not in values:
                known = ", ".join(values) or "none"
                raise QueryError(f"{self.name} has no parameter {name!r}. It has: {known}.")
            values[name] = self._convert(name, value)
        return re.sub(r"\$([a-z_]+)", lambda match: literal(values[match[1]]), self.body)

    def _convert(self, name: str, value: object) -> Value:
        default = self.parameters[name].default
        if isinstance(default, str):
            return str(value)
        if not re.fullmatch(r"-?\d[\d_]*(\.\d+)?([eE][+-]?\d{1,2})?", str(value)):
            raise QueryError(f"{self.name}: {name} must be a number, not {value!r}.")
        text = str(value).replace("_", "")
        return int(text) if text.lstrip("-").isdecimal() else float(text)


def _folder() -> Path:
    packaged = Path(str(resources.files("dltoolkit") / "_queries"))
    # An editable install has no copy in the package.
    return packaged if packaged.is_dir() else Path(__file__).parents[2] / "queries"


@cache
def paths() -> dict[str, Path]:
    """Each query's file, by its name in SQL."""
    return {path.stem: path for path in sorted(_folder().glob("*/*.sql"))}


@cache
def load(name: str) -> Query:
    """A query, by its full name or its name in SQL."""
    path = paths().get(name.rpartition("/")[2])
    if path is None or name not in (path.stem, f"{path.parent.name}/{path.stem}"):
        hint = suggest(name.rpartition("/")[2], paths())
        raise QueryError(f"There is no query {name!r}.{hint} See `dltoolkit query --list`.")
    try:
        return _parse(path)
    except (tomllib.TOMLDecodeError, KeyError, TypeError) as error:
        fault = f"lacks {error}" if isinstance(error, KeyError) else f"is wrong: {error}"
        raise QueryError(
            f"{path}: its header {fault}. It is TOML in comments, and ends with a blank line."
        ) from error


def _parse(path: Path) -> Query:
    comments, _, body = path.read_text(encoding="utf-8").partition("\n\n")
    header = tomllib.loads("\n".join(line.removeprefix("--") for line in comments.splitlines()))
    return Query(
        name=f"{path.parent.name}/{path.stem}",
        title=header["title"],
        grain=header.get("grain", ""),
        reads=header["reads"],
        parameters={key: Parameter(**spec) for key, spec in header.get("params", {}).items()},
        columns=header.get("columns", {}),
        cached=header.get("cached", False),
        internal=header.get("internal", False),
        empty=header.get("empty", ""),
        body=body.strip().removesuffix(";"),
    )


def public_queries() -> list[Query]:
    return [query for query in all_queries() if not query.internal]


def all_queries() -> list[Query]:
    return [query for name in paths() if not (query := load(name)).is_macro]
