"""Find out whose run it is and where it ran, so that those names can be removed anywhere."""

import contextlib
import getpass
import json
import os
import platform
from collections.abc import Iterator
from typing import Any

from dltoolkit.report.redaction import patterns
from dltoolkit.report.redaction.redactor import Redactor
from dltoolkit.store.catalog import Catalog

_PATHS = r"""
SELECT source_file AS path FROM host_spans UNION SELECT source_file FROM ops
UNION SELECT source_file FROM device_events UNION SELECT source_file FROM fusion_sources
UNION SELECT regexp_replace(name, '\(\d+\): .*', '') FROM (
    SELECT DISTINCT name FROM events
    WHERE regexp_matches(name, '(?i)(home\w*|users?|scratch\d*)[/\\]'))"""

_ARGUMENTS = r"""
SELECT DISTINCT args FROM events
WHERE regexp_matches(args, '(?i)(host|node|user)(_?names?)?": ?"|(home\w*|users?|scratch\d*)[/\\]')
LIMIT 5000"""


def redactor_for(catalog: Catalog) -> Redactor:
    users, hosts, lines = set(), {platform.node()}, set()
    paths: set[str] = set()
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        users.add(getpass.getuser())
    traces = catalog.rows("SELECT path, metadata FROM traces")
    files = {trace["path"] for trace in traces} | {run.manifest.source for run in catalog.runs}
    documents = [trace["metadata"] for trace in traces]
    documents += [row["args"] for row in catalog.rows(_ARGUMENTS)]
    for document in filter(None, documents):
        for keys, text in _strings(json.loads(document)):
            if keys[:2] == ("recording", "lines"):
                lines.add(text)
                paths.update(keys[2:3])
            elif keys and patterns.HOST_KEY.search(keys[-1]):
                hosts.update(name.partition(":")[0] for name in text.split(","))
            elif keys and patterns.USER_KEY.search(keys[-1]):
                users.add(text)
            elif keys == ("traceName",):
                files.add(text)
            users.update(patterns.HOME.findall(text))
    hosts.update(filter(None, map(_host_of, files)))
    paths |= files | {row["path"] for row in catalog.rows(_PATHS) if row["path"]}
    users.update(user for path in paths for user in patterns.HOME.findall(path))
    return Redactor(users, hosts, paths, lines)


def _host_of(path: str) -> str | None:
    match = patterns.HOST_IN_FILE.fullmatch(os.path.basename(path))
    if not match:
        return None
    return match[1] or (match[2] if "plugins/profile" in path else None)


def _strings(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each string of a JSON value, with the keys that lead to it."""
    if isinstance(value, str):
        yield keys, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _strings(item, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, keys)
