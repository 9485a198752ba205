"""Find the names in a run that somebody chose, so that they can be removed anywhere."""

import contextlib
import getpass
import json
import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from dltoolkit.common import secrets
from dltoolkit.report.redaction import harmless, patterns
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


# Old layouts of PyTorch file annotations under operators.
_LABELS = """
SELECT label, min(kind) AS kind FROM (
    SELECT DISTINCT name AS label, if(kind IN ('other', 'profiler'), 'event', 'annotation') AS kind
    FROM events WHERE kind IN ('annotation', 'device_annotation', 'other', 'profiler')
        OR (category IN ('cpu_op', 'Operator') AND ' ' IN name AND '::' NOT IN name)
    UNION SELECT category, 'category' FROM events
    UNION SELECT process_name, 'process' FROM threads
    UNION SELECT thread_name, 'thread' FROM threads
    UNION SELECT name, 'counter' FROM counters)
WHERE label IS NOT NULL GROUP BY label ORDER BY label"""

_OF_CODE = """
SELECT name FROM ops WHERE ' ' NOT IN name
UNION SELECT unnest([name, if(' ' IN top_op, NULL, top_op), module]) FROM device_events
UNION SELECT unnest([source_function, parse_filename(source_file, true)]) FROM host_spans"""


@dataclass
class _Survey:
    """The parameters of a `Redactor`. The two runs of a comparison share one."""

    users: set[str] = field(default_factory=set)
    hosts: set[str] = field(default_factory=set)
    paths: set[str] = field(default_factory=set)
    lines: set[str] = field(default_factory=set)
    labels: dict[str, str] = field(default_factory=dict)


def redactor_for(*catalogs: Catalog) -> Redactor:
    found = _Survey()
    for catalog in catalogs:
        _add_people_and_places(catalog, found)
        _add_labels(catalog, found)
    return Redactor(**vars(found))


def _add_labels(catalog: Catalog, found: _Survey) -> None:
    labels = {run.manifest.name: "run" for run in catalog.runs}
    labels |= {run.run_id: "id" for run in catalog.runs if not _is_plain_id(run.run_id)}
    for row in catalog.rows("SELECT path FROM traces ORDER BY rank, path"):
        labels.setdefault(os.path.basename(row["path"]), "trace")
    labels = {row["label"]: row["kind"] for row in catalog.rows(_LABELS)} | labels
    of_code = {row["name"] for row in catalog.rows(_OF_CODE)}
    found.labels |= {label: kind for label, kind in labels.items() if label not in of_code}


def _is_plain_id(run_id: str) -> bool:
    """An id is the run's name and a digest."""
    return harmless.is_label(run_id.rpartition("-")[0])


def _add_people_and_places(catalog: Catalog, found: _Survey) -> None:
    users, hosts, paths, lines = found.users, found.hosts, found.paths, found.lines
    hosts.add(platform.node())
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        users.add(getpass.getuser())
    traces = catalog.rows("SELECT path, metadata FROM traces")
    files = {trace["path"] for trace in traces} | {run.manifest.source for run in catalog.runs}
    documents = [trace["metadata"] for trace in traces]
    documents += [row["args"] for row in catalog.rows(_ARGUMENTS)]
    for document in filter(None, documents):
        for keys, text in _strings(json.loads(document)):
            if keys[:2] == ("recording", "lines"):
                lines.update((text, secrets.mask(text)))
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
