"""Drawing, saving, loading, scoring and logging that a program does in every step."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from dltoolkit.common.wording import duration, listing
from dltoolkit.diagnosis.account import WHOLE_SHARE, Chain, Lines, brief, name_of, under
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.pace import pace
from dltoolkit.diagnosis.rules.shared import loops
from dltoolkit.diagnosis.rules.shared.host_libraries import main_callee
from dltoolkit.diagnosis.rules.shared.intervals import interval
from dltoolkit.store.account import Place


class _Words(NamedTuple):
    title: str
    fix: str


SAMPLE_TURNS, SAMPLE_NS = 100, 200_000  # A loop of so many such turns takes samples one by one.

DRAW_LESS = "Draw far fewer figures, or keep the data and draw later."
_SPREAD = ("plot", "checkpoint")  # These may take several lines, which move together.
_RARELY = "Run this line only every few hundred steps"
_CHORES = {
    "plot": _Words("A figure is drawn in every step", f"{_RARELY}, or draw after the loop."),
    "checkpoint": _Words(
        "A checkpoint or a result is saved in every step",
        f"{_RARELY}. Keep results in a list meanwhile, and write them together.",
    ),
    "load": _Words(
        "A model or a file is loaded in every step",
        "Load it once, before the loop, and reuse it here. If each step needs another file, keep "
        "those that were read, or read the next in a background thread.",
    ),
    "metric": _Words(
        "A metric is computed in every step",
        f"{_RARELY}, or once an epoch. Meanwhile only gather its inputs, as a metric's update() "
        "does.",
    ),
    "logging": _Words("Printing or logging takes much of each step", f"{_RARELY}, or log less."),
    "progress": _Words("A progress bar is drawn again in every step", f"{_RARELY}."),
}
_SCORES = re.compile(r"(?i)(^|_)(val|valid|validate|validation|eval|evaluate|test|accuracy)(_|$)")
_NO_GRADIENT = r"^torch\.(Module\.eval|(no_grad|inference_mode)\.__enter__|.*decorate_context)$"
# Lightning's, and then those of Transformers.
_OPTIONS = {
    "checkpoint": ("ModelCheckpoint's every_n_epochs or every_n_train_steps", "save_steps"),
    "validation": ("check_val_every_n_epoch or val_check_interval", "eval_steps"),
    "logging": ("log_every_n_steps", "logging_steps"),
    "progress": ("TQDMProgressBar's refresh_rate", "disable_tqdm"),
}


def in_every_step(lines: Lines, least_ns: float) -> Iterator[tuple[Finding, Chain]]:
    """Each with the line under which it runs. What runs only now and then is left out."""
    regular_ns = _regular_ns(lines, least_ns)
    for chore, (title, fix) in _CHORES.items():
        times = _times(lines, chore)
        if times.total() < regular_ns:
            continue
        chain, spent = lines.outermost(times), times.most_common(1)[0][0]
        is_trainers = chain[-1] == lines.facts.driver
        others = _beside(lines, chain, chore) if chore in _SPREAD and not is_trainers else []
        if chore == "checkpoint":  # A later line only waits for the writing to end.
            chain, *others = sorted((chain, *others))
        everything = times if is_trainers else lines.sampled(bool)
        ns: float = sum(under(each, everything).total() for each in (chain, *others))
        if lines.run.basis == "device" or lines.run.is_xla:  # The work runs meanwhile.
            ns = min(ns, lines.spare_ns)
        if ns < least_ns or (is_trainers and chore not in _OPTIONS):
            continue
        place: Place | None = chain[-1]
        detail = f"That takes {duration(ns)} a step{_where(lines, chain, spent)}."
        if is_trainers:
            place, how = of_trainer(lines, chore)
            fix = f"Have the trainer do that only every few hundred steps. {how}"
        elif chore == "metric" and (checks_ns := _checks_ns(lines, chain)) * 2 > ns:
            title, ns = "A metric checks all its inputs in every step", checks_ns
            fix = "Create this metric with validate_args=False, once you trust its inputs."
        elif chore != "load" and (every := interval(lines, spent)):
            place, fix = every
            title = title.replace("in every step", "very often")
        elif chore == "metric" and main_callee(lines, spent[-1][:2]).startswith("sklearn."):
            fix += " Or compute it with tensors, since scikit-learn checks all its inputs."
        elif others:
            fix += f" Move {listing([brief(each[-1]) for each in others[:3]])} with it."
        finding = lines.finding(
            "bound" if chore == "load" else "model", title, detail, fix, place, ns
        )
        yield finding, chain


def _checks_ns(lines: Lines, chain: Chain) -> int:
    """In those of torchmetrics."""
    checks = lines.sampled(lambda sample: sample.inside.endswith("_tensor_validation"))
    return under(chain, checks).total()


def moved_with(lines: Lines, told: list[Chain]) -> Iterator[Chain]:
    """The other lines of the figures that these draw, and of the checkpoints that they save."""
    for chore in _SPREAD:
        times = _times(lines, chore)
        yield from (other for at in told if under(at, times) for other in _beside(lines, at, chore))


def _beside(lines: Lines, chain: Chain, chore: str) -> list[Chain]:
    """In the same function, the lines that do little but that. The costliest come first."""
    times, everything = _times(lines, chore), lines.sampled(bool)
    beside: Counter[Chain] = Counter()
    for at, ns in under(chain[:-1], times).items():
        beside[at[: len(chain)]] += ns
    return [
        at
        for at, ns in beside.most_common()
        if at != chain and len(at) == len(chain) and at[-1][::2] == chain[-1][::2]
        if lines.runs(at) >= 1 and ns >= WHOLE_SHARE * under(at, everything).total()
    ]


def drawing(lines: Lines, least_ns: float) -> tuple[Place, str] | None:
    """The line to change and the fix, if figures take so long."""
    if (times := _times(lines, "plot")).total() < max(least_ns, 1):
        return None
    chain = times.most_common(1)[0][0]
    return interval(lines, chain) or (_call_apart(lines, chain, times.total())[-1], DRAW_LESS)


def call_above(lines: Lines, way: Chain, spent: tuple[str, int], ns: float) -> Place | None:
    """The line that starts the work between the steps, if that is spent in a function it calls."""
    call = _call_apart(lines, way, ns) if lines.chains else ()
    return call[-1] if call and spent not in (line[:2] for line in call) else None


def way_to(lines: Lines, spent: tuple[str, int]) -> Chain:
    """The lines that mostly lead to this one between the steps, which may run it too."""
    times = lines.sampled(lambda sample: any(line[:2] == spent for line in sample.lines))
    apart = Counter({at: its for at, its in times.items() if at not in lines.chains})
    return (apart or times).most_common(1)[0][0] if times else ()


def _call_apart(lines: Lines, chain: Chain, ns: float) -> Chain:
    """Down to the first line that is in no step, and does little else than work of that length."""
    outer = (chain[:depth] for depth in range(1, len(chain)))
    apart, everything = (call for call in outer if call not in lines.chains), lines.sampled(bool)
    return next((call for call in apart if under(call, everything).total() < 2 * ns), chain)


def validation(lines: Lines, least_ns: float) -> Iterator[tuple[Finding, Chain]]:
    """A trainer's, or a function that every training step calls and that only scores the model."""
    title, ns = "The model is validated in every step", _times(lines, "validation").total()
    if (driver := lines.facts.driver) and _regular_ns(lines, least_ns) <= ns < lines.step_ns:
        place, how = of_trainer(lines, "validation")
        detail, fix = f"That takes {duration(ns)} a step.", f"Validate once an epoch. {how}"
        yield lines.finding("model", title, detail, fix, place, ns), (driver,)
        return
    yield from _in_callbacks(lines, least_ns)
    training = [chain for chain, _ in lines.calls(r"^torch\.(Tensor\.)?backward$")]
    everything = lines.sampled(bool)
    for chain in dict.fromkeys(_scoring_calls(lines)) if training else ():
        times = under(chain, everything)
        ns, loop = times.total(), loops.around(lines, times, SAMPLE_TURNS)
        if loop and not loop.facts.carries and ns / loop.turns < SAMPLE_NS:
            continue  # In one batch it would be cheap, which `launch-bound` says.
        if ns >= least_ns and not any(each[: len(chain)] == chain for each in training):
            fix = f"{_RARELY}, or once an epoch, unless the training itself needs the result."
            place, fix = interval(lines, chain) or (chain[-1], fix)
            detail = f"That takes {duration(ns)} a step."
            yield lines.finding("model", title, detail, fix, place, ns), chain


def _in_callbacks(lines: Lines, least_ns: float) -> Iterator[tuple[Finding, Chain]]:
    """A trainer's hook, such as `on_step_end`, that runs a model without a gradient."""

    def hook(chain: Chain) -> tuple[str, str] | None:
        pairs = itertools.pairwise(chain)
        called = (at for above, at in pairs if above == lines.facts.driver)
        return next((at[::2] for at in called if at[2].startswith("on_")), None)

    for own in dict.fromkeys(filter(None, (hook(at) for at, _ in lines.calls(_NO_GRADIENT)))):
        times = Counter({at: ns for at, ns in lines.sampled(bool).items() if hook(at) == own})
        if (ns := times.total()) >= least_ns:
            chain = times.most_common(1)[0][0]
            chain = chain[: 1 + [at[::2] for at in chain].index(own)]
            title = "A callback runs the model in every step"
            fix = f"{_RARELY}, by the trainer's count of steps, unless the training needs it."
            detail = f"That takes {duration(ns)} a step."
            yield lines.finding("model", title, detail, fix, chain[-1], ns), chain


def _scoring_calls(lines: Lines) -> Iterator[Chain]:
    """Of functions that need no gradient, and go through a loader or are named for scoring."""
    gradless = [chain for chain, _ in lines.calls(_NO_GRADIENT)]
    loading = {chain for chain, _ in lines.calls(r"^torch\.DataLoader\.__iter__$")}
    for chain in lines.chains:
        call = chain[:-1]
        is_scoring = chain in loading or _SCORES.search(chain[-1][2])
        if call and is_scoring and any(call in (each, each[:-1]) for each in gradless):
            yield call


def of_trainer(lines: Lines, subject: str) -> tuple[Place | None, str]:
    """The line that says how often a trainer does that, and the sentence that goes with it."""
    setting = lines.setting(subject, "trainer")
    if setting and setting.name == subject:
        return setting.set_at, f"That is set here, with {setting.spelling}."
    place = setting.set_at if setting else lines.facts.driver
    at_driver = (s.callee for s in lines.facts.samples if s.lines[-1:] == [lines.facts.driver])
    libraries = {callee.partition(".")[0].removeprefix("pytorch_") for callee in at_driver}
    known = zip(("lightning", "transformers"), _OPTIONS[subject], strict=True)
    options = [option for library, option in known if library in libraries]
    return place, f"Set {options[0]}." if options else "See the settings of that library."


def _regular_ns(lines: Lines, least_ns: float) -> float:
    """A chore that takes less may be one that runs only between the steps."""
    kept = pace(lines.run)
    return max(least_ns, 2 * (kept.between_ns if kept else 0))


def _times(lines: Lines, chore: str) -> Counter[Chain]:
    return lines.sampled(lambda sample: sample.chore == chore and sample.lines)


def _where(lines: Lines, chain: Chain, spent: Chain) -> str:
    callees = Counter[str]()
    for sample in lines.facts.samples:
        if tuple(sample.lines) == spent and sample.chore:
            callees[sample.inside if spent[-1] == lines.facts.driver else sample.callee] += (
                sample.ns
            )
    callee = name_of(callees.most_common(1)[0][0])
    return f", above all in {callee}" * bool(callee) + f" at {brief(spent[-1])}" * (spent != chain)
