"""Tables computed in Python. Each package here declares its own as `TABLES`."""

import importlib
import pkgutil
from functools import cache

from dltoolkit.common import plugins
from dltoolkit.common.plugins import PluginError, Plugins
from dltoolkit.store.analysis import Analysis


def public_analyses() -> dict[str, Analysis]:
    return {name: table for name, table in all_analyses().items() if not table.internal}


def all_analyses() -> dict[str, Analysis]:
    """Ours and those of plug-ins, by their names in SQL."""
    return {name: table for area in areas().values() for name, table in area.items()}


def areas() -> dict[str, dict[str, Analysis]]:
    return _areas(plugins.current())


@cache
def _areas(found: Plugins) -> dict[str, dict[str, Analysis]]:
    packages = (module.name for module in pkgutil.iter_modules(__path__) if module.ispkg)
    areas = {name: importlib.import_module(f"{__name__}.{name}").TABLES for name in packages}
    areas["plugins"] = {}
    for analysis in plugins.declared(found, Analysis):
        name = analysis.function.__name__
        if any(name in area for area in areas.values()):
            place = plugins.place(analysis.function)
            raise PluginError(f"{place}: another analysis is named {name!r}. Choose another name.")
        areas["plugins"][name] = analysis
    return areas
