"""The causes of `step_budget` on a page: their meanings, and the legend of a chart."""

from dltoolkit.common.causes import causes_of
from dltoolkit.report.page import palette


def meaning(cause: str, basis: str, device: str) -> str:
    return causes_of(basis)[cause].meaning.format(device=device)


def family(cause: str, basis: str) -> str:
    return causes_of(basis)[cause].family


def legend(basis: str) -> dict[str, str]:
    """The colour of each family, in the palette's order."""
    names = {palette.of_cause(name): cause.family for name, cause in causes_of(basis).items()}
    return {names[fill]: fill for fill in palette.FAMILIES.values()}
