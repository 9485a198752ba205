"""The `doctor` command."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from dltoolkit.cli import output
from dltoolkit.common.secrets import mask
from dltoolkit.common.wording import printable

if TYPE_CHECKING:
    from dltoolkit.api.doctor import Check

_MARKS = {True: "ok", False: "FAILED", None: ""}


def doctor() -> None:
    """Record a small job on this machine's device, and say whether recording works here.

    It tries PyTorch and JAX, whichever are installed, and exits with 1 if a check fails.
    """
    from dltoolkit.api import doctor

    works = _show("This machine", doctor.machine())
    for framework in (frameworks := doctor.installed()):
        works &= _show(f"\nRecording with {framework}", doctor.examine(framework))
    if not frameworks:
        output.say("\nNothing can be recorded, as this Python has neither torch nor jax.")
    elif works:
        output.say("\nRecording works here.")
    else:
        output.say("\nRecording does not work fully here. Put all of this in a bug report.")
    raise SystemExit(0 if works and frameworks else 1)


def _show(heading: str, checks: Iterable["Check"]) -> bool:
    output.say(heading)
    passed = True
    for check in checks:
        output.say(f"  {_MARKS[check.passed]:<6} {check.subject}: {printable(mask(check.text))}")
        passed &= check.passed is not False
    return passed
