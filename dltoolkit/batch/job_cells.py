"""The values in a file of jobs, as Slurm writes them and as spreadsheets save them again.

Each reader raises `UnclearError` rather than guess. Some first look at the whole column, since one
cell often settles what the others mean.
"""

import contextlib
import itertools
import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from dltoolkit.models.hardware import table

DAY = 86_400
MIG_PARTS = 7  # Of most GPUs.
# A column of fractions that all lie below this may be days or hours. Slurm's seconds are whole.
FEW_SECONDS = 1000
SPREADSHEET_DAYS = range(30_000, 80_000)  # From 1982 to 2119.
SPREADSHEET_EPOCH = datetime(1899, 12, 30)

Reader = Callable[[str], object]

_DAYS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d")
_NAMED_DAYS = [
    f"{way} {year}" for way in ("%d %b", "%b %d", "%d %B", "%B %d") for year in ("%Y", "%y")
]
_CLOCK = re.compile(r"(?i)(?:[ ,T]+(?:at )?(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)?\s*([ap]m)?)?$")


class UnclearError(ValueError):
    """Its text follows the cell's in a warning, and says what to do."""


def plain_id(job_id: str) -> str:
    return re.sub(r"(?<![^_])0+(?=\d)", "", job_id)


def job_id(text: str) -> str:
    """A spreadsheet takes an id for a number, and formats it as one."""
    text = re.sub(r"""^="(.*)"$|^'(.*)""", r"\1\2", unicodedata.normalize("NFKC", text))
    if re.fullmatch(
        r"\d{1,3}(?:([,'\u2019\s])\d{3}(?:\1\d{3})*|(?:\.\d{3}){2,})(?:[.,]0\d?)?", text
    ):
        text = re.sub(r"[.,]0\d?$|\D", "", text)
    text = re.sub(r"^(\d+)[.,]00?$", r"\1", text)
    if re.fullmatch(r"(?i)\d[.,]?\d*e\+?\d+", text):
        raise UnclearError("is an id that a spreadsheet has rounded. Import the column as text")
    if re.fullmatch(r"\d+[.,]\d+", text) or not re.fullmatch(r"\S*\d\S*", text):
        raise UnclearError("is not the id of a job")
    return plain_id(text)


def _number(text: str, unit: int = 1) -> float:
    text = re.sub(r"(?<=\d)['\u2019\s](?=\d{3}\b)", "", text)
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise UnclearError("may have a decimal comma or a thousands separator. Use neither")
    if re.fullmatch(r"\d{1,3}(,\d{3}){2,}|\d{1,3}(,\d{3})+\.\d+", text):
        text = text.replace(",", "")
    with contextlib.suppress(ValueError):
        if 0 <= (number := float(text.replace(",", ".")) * unit) < 1e9:
            return number
    raise UnclearError("is not a count or a length of time")


def count(text: str) -> tuple[int, float]:
    """A number of GPUs, which are whole ones."""
    if not (number := _number(text)).is_integer():
        raise UnclearError("is not a whole number of GPUs")
    return int(number), 1.0


def resources(text: str) -> tuple[int, float]:
    """The GPUs, and the mean part of a whole one that each is.

    From `cpu=8,gres/gpu:a100=4,gres/gpu=4`, which names them twice, or from `gpu:a100:4`.
    """
    if text.endswith("+"):
        raise UnclearError("was cut short by sacct. Give it -P")
    if not re.search("[=:]", text):
        raise UnclearError("is not a list of resources, such as cpu=8,gres/gpu=4")
    kinds = re.findall(r"\bgpu(?::([^=,:]+))?[=:](\d+)(?![^,(])", text)
    total = re.search(r"gres/gpu=(\d+)", text)
    gpus, _ = count(total[1] if total else str(sum(int(number) for _, number in kinds)))
    lacking = sum(int(number) * (1 - _share_of(kind)) for kind, number in kinds)
    return gpus, 1 - lacking / gpus if gpus else 1.0


def _share_of(kind: str) -> float:
    """A MIG slice, such as `a100_3g.20gb`, counts by its share of the multiprocessors."""
    if not (profile := re.search(r"(?<!\d)(\d)g\.\d+gb", kind)):
        return 1.0
    models = [device.mig for device in table.devices().values() if profile[0] in device.mig]
    return int(profile[1]) / max((max(mig.values()) for mig in models), default=MIG_PARTS)


def lasting(unit: int) -> Reader:
    """Of a column whose heading gives the unit, in seconds."""
    return lambda text: _nanoseconds(_clock_seconds(text) if ":" in text else _number(text, unit))


def durations(column: list[str], of_slurm: bool) -> Reader:
    """Slurm's `[DAYS-]HOURS:MINUTES:SECONDS`, or seconds."""
    numbers = []
    for text in column:
        with contextlib.suppress(UnclearError):
            numbers.append(_number(text))
    in_doubt = any(not n.is_integer() for n in numbers) and max(numbers) < FEW_SECONDS

    def read(text: str) -> int:
        if ":" in text:
            return _nanoseconds(_clock_seconds(text, of_slurm))
        if (seconds := _number(text)) and in_doubt:
            raise UnclearError(
                "may be in days, as a spreadsheet saves a duration, or in hours or seconds. Call "
                "the column elapsed_days, elapsed_hours or elapsed_seconds"
            )
        return _nanoseconds(seconds)

    return read


def _clock_seconds(text: str, of_slurm: bool = False) -> float:
    match = re.fullmatch(r"(?:(\d+)(?:-| days?,? ))?(\d+):(\d\d?)(?::(\d\d?))?([.,]\d+)?", text)
    if not match:
        raise UnclearError("is not a length of time. Write it as [D-]HH:MM:SS, or in seconds")
    days, first, second, third, fraction = match.groups()
    if not (days or third):
        if not (of_slurm or fraction):
            raise UnclearError("may be hours and minutes, or minutes and seconds. Write HH:MM:SS")
        first, second, third = "0", first, second
    parts = zip((days, first, second, third, fraction), (DAY, 3600, 60, 1, 1), strict=True)
    return sum(_number(part, unit) for part, unit in parts if part)


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1000) * 10**6


def times(column: list[str]) -> Reader:
    """As text in UTC. A time without a zone is this machine's, which is how sacct prints it."""
    spelled = {_CLOCK.sub("", text, count=1) for text in column if not _exact_time(text)}
    readings = [{text: _day(text, way) for text in spelled} for way in _DAYS]
    most = max(sum(map(bool, reading.values())) for reading in readings)
    best = [reading for reading in readings if sum(map(bool, reading.values())) == most]

    def read(text: str) -> str:
        time = _exact_time(text) or _spelled_time(text, best)
        try:
            return f"{time.astimezone(UTC):%F %T}"
        except (OverflowError, ValueError):
            raise UnclearError("is not a time at which a job ran") from None

    return read


def _exact_time(text: str) -> datetime | None:
    if re.fullmatch(r"\d{10}([.,]\d+)?", text):
        return datetime.fromtimestamp(int(text[:10]), UTC)
    if re.fullmatch(r"\d{5}([.,]\d+)?", text) and int(text[:5]) in SPREADSHEET_DAYS:
        return SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * DAY))
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text.replace(" UTC", "Z"))
    return None


def _spelled_time(text: str, readings: list[dict[str, datetime | None]]) -> datetime:
    written, hour, minute, second, half = _CLOCK.split(text, maxsplit=1)[:5]
    named = (_day(written, way) for way in _NAMED_DAYS)
    days = set(filter(None, itertools.chain(named, (r.get(written) for r in readings))))
    if len(days) > 1:
        raise UnclearError("may have the day or the month first. Write dates as YYYY-MM-DD")
    hours = int(hour or 0) % 12 + 12 * (half.lower() == "pm") if half else int(hour or 0)
    with contextlib.suppress(KeyError, ValueError):
        return days.pop().replace(hour=hours, minute=int(minute or 0), second=int(second or 0))
    raise UnclearError("is not a date. Write it as YYYY-MM-DD HH:MM:SS")


def _day(text: str, way: str) -> datetime | None:
    if re.fullmatch(r"\d\d?\.\d\d?\.\d+", text) and not way.startswith("%d"):
        return None  # Whoever writes dots puts the day first.
    words = re.sub(r"^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*", "", text)
    with contextlib.suppress(ValueError):
        return datetime.strptime(" ".join(re.findall(r"\w+", words)), way)
    return None
