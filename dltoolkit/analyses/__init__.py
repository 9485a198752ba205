"""Tables computed in Python. Each package here declares its own as `TABLES`."""

import importlib
import pkgutil
from functools import cache

from dltoolkit.store.analysis import Analysis


def public_analyses() -> dict[str, Analysis]:
    return {name: table for name, table in all_analyses().items() if not table.internal}


@cache
def all_analyses() -> dict[str, Analysis]:
    packages = (found.name for found in pkgutil.iter_modules(__path__) if found.ispkg)
    modules = (importlib.import_module(f"{__name__}.{name}") for name in packages)
    return {name: table for module in modules for name, table in module.TABLES.items()}
