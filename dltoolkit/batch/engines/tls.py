"""The keys of a cluster that we start. Whoever can talk to a Dask scheduler can run code in it."""

import contextlib
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cryptography  # noqa: F401  Dask needs it to make a key. Its absence must show before work.
import distributed

_ROLES = ("scheduler", "worker", "client")


class _ForJobScripts(distributed.Security):
    """dask-jobqueue pastes the workers' paths into a shell script as they stand."""

    def get_tls_config_for_role(self, role: str) -> dict[str, Any]:
        config: dict[str, Any] = super().get_tls_config_for_role(role)  # type: ignore[no-untyped-call]
        if role == "worker":
            config |= {name: shlex.quote(config[name]) for name in ("ca_file", "cert", "key")}
        return config


@contextlib.contextmanager
def credentials(shared: Path) -> Iterator[distributed.Security]:
    """Those that Dask's settings name; else new ones, which lie in `shared` for this user alone."""
    make: Any = _ForJobScripts
    named = make(require_encryption=True)
    if named.tls_ca_file and all(
        getattr(named, f"tls_{role}_{part}") for role in _ROLES for part in ("cert", "key")
    ):
        yield named
        return
    fresh = make.temporary()
    with tempfile.TemporaryDirectory(prefix="tls-", dir=shared) as folder:
        path = Path(folder, "dask.pem")
        path.touch(0o600)
        path.write_text(fresh.tls_worker_key + fresh.tls_worker_cert)
        files = {f"tls_{role}_{part}": str(path) for role in _ROLES for part in ("cert", "key")}
        yield make(require_encryption=True, tls_ca_file=str(path), **files)
