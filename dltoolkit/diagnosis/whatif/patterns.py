"""Turn what a user types to select work into SQL."""

import re

from dltoolkit.common.errors import QueryError, suggest
from dltoolkit.db.database import literal
from dltoolkit.store.catalog import Catalog

_WORK = """(
SELECT *, 'op' AS kind, name AS op FROM ops UNION ALL BY NAME FROM device_events)"""

# An operator stands for all that is inside it, so only its own name and place are tried.
_BY_PATTERN = """
SELECT trace_id, event_id FROM {work} WHERE regexp_full_match(name, '(?i)(\\w+::)?' || {0})
    OR kind <> 'op' AND regexp_full_match(op, '(?i)(\\w+::)?' || {0})
    OR kind <> 'op' AND regexp_full_match(top_op, '(?i)(\\w+::)?' || {0})
    OR regexp_full_match(module, {0} || '(\\..*)?') OR regexp_full_match(source_function, {0})
    OR regexp_full_match(source_file, '(.*[/\\\\])?' || {0})
    OR regexp_full_match(source_file || ':' || source_line, '(.*[/\\\\])?' || {0})
UNION ALL
SELECT trace_id, event_id FROM events WHERE kind IN ('annotation', 'python')
    AND regexp_full_match(name, '(nn\\.Module: |.*\\(\\d+\\): |\\$\\S+ )?' || {0})"""

_NAMES = """
SELECT DISTINCT name FROM (
    SELECT unnest([name, module, source_function, parse_filename(source_file) || ':' || source_line])
        AS name FROM ops
    UNION ALL SELECT unnest([name, op]) FROM device_events
    UNION ALL SELECT name FROM events WHERE kind = 'annotation')
WHERE length(name) < 200 ORDER BY name LIMIT 20000"""  # noqa: E501


def hint(catalog: Catalog, selection: str) -> str:
    """What was probably meant by a selection that matches nothing, as a sentence with a space."""
    if re.match(r"(?i)\s*where\b", selection):
        return ""
    if re.search(r"(?i)\w\s*[<>!]?=|\s(like|in|is)\s", selection):
        return " A predicate begins with `where`."
    names = {row["name"] for row in catalog.rows(_NAMES)}
    names |= {name.removeprefix("aten::") for name in names}
    if selection in names:
        return " It occurs only outside them."
    return suggest(selection, sorted(names)) or " `dltoolkit query time_by_op` lists the operators."


def events_of(selection: str) -> str:
    """A SELECT of `trace_id` and `event_id`, for a pattern or for `where` and a predicate."""
    if not selection.strip():
        raise QueryError("A selection is empty. Give a name, such as aten::mm, or `where ...`.")
    if predicate := re.fullmatch(r"(?is)\s*where\b(.*)", selection):
        return f"SELECT trace_id, event_id FROM {_WORK} WHERE ({predicate[1]}\n)"
    wild = {"*": ".*", "?": "."}
    pattern = re.sub(r"[!-/:-@\[-^`{-~]", lambda m: wild.get(m[0], "\\" + m[0]), selection.strip())
    return _BY_PATTERN.format(literal(pattern), work=_WORK)
