"""Numbers and names as people read them."""

import re

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")

_GENERIC_KERNELS = ("elementwise_kernel", "manual_unroll", "reduce_kernel")
_FUNCTOR = re.compile(
    r"CUDAFunctor(?:On[A-Z]\w+?)?_(\w+)"
    r"|(?:launch_)?(\w+?)(?:Functor|Ops|CUDAKernelImpl|_functor|_scalar|(?:_cuda)?_kernel\w*)"
)
_WRAPPERS = ("gpu", "Binary", "AUnary", "BUnary")


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 9.95 else f"{value:.1f}".removesuffix(".0")


def duration(ns: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if ns >= size * 0.9995:
            return f"{_rounded(ns / size)} {unit}"
    return f"{ns:.0f} ns"


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{_rounded(count / scale)} {unit}"
    return "1 byte" if round(count) == 1 else f"{count:.0f} bytes"


def percent(share: float) -> str:
    """Never rounds a part up to the whole, or something down to nothing."""
    if 0.995 <= share < 1:
        return f"{min(share, 0.999):.1%}"
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def count(number: float, noun: str) -> str:
    text = _rounded(number)
    return f"{text} {noun}" if text == "1" else f"{text} {noun}s"


def listing(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def ranges(numbers: list[int], limit: int = 6) -> str:
    """`[0, 1, 2, 5]` as `0-2, 5`. Those after `limit` ranges are only counted."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    shown = runs[:limit] if runs[limit + 1 :] else runs
    text = ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in shown)
    more = sum(b - a + 1 for a, b in runs[len(shown) :])
    return f"{text} and {more:,} more" if more else text


def short_name(name: str, limit: int = 60) -> str:
    """An operator or kernel name without the parts that say nothing to its user."""
    name = name.removeprefix("autograd::engine::evaluate_function: ").removeprefix("void ")
    name = re.sub(r"^## Call CompiledFxGraph (\w{0,8}).*", r"compiled graph \1", name)
    name = re.sub(r"^<built-in (?:function|method) (\w+).*", r"\1()", name)
    name = re.sub(r"^(.*)\(\d+\): (\S+)$", r"\2 (\1)", name)
    name = re.sub(r"^torch::autograd::CppNode<(?:\w+::)*(\w+).*", r"\1 (backward)", name)
    name = re.sub(r"^cutlass\w*::Kernel2?<(\w+)>.*", r"\1", name)
    name = re.sub(r"^cutlass::device_kernel<(?:\w+::)*(\w+::\w+).*", r"\1", name)
    if len(name) > limit:
        name = _without_arguments(name.replace("(anonymous namespace)::", ""))
    return cut(name, limit)


def _without_arguments(name: str) -> str:
    """A kernel that serves many functions is named by the one in its template arguments."""
    outer, *inner = re.split(r"(?<=\w)[<(]", name, maxsplit=1)
    if inner and outer.endswith(_GENERIC_KERNELS):
        words = (_FUNCTOR.fullmatch(word) for word in re.findall(r"\w+", inner[0]))
        functions = (match[1] or match[2] for match in words if match)
        if function := next((f for f in functions if f not in _WRAPPERS), None):
            return f"{function.lower()} kernel"
    return outer


def memory_name(device: str) -> str:
    return "the host" if device.startswith("cpu") else device


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def printable(text: str) -> str:
    """Text from a trace with whatever could steer a terminal written as an escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
