"""What the recorder saw of a program's values in the detailed steps. No trace holds these."""

import msgspec

Line = tuple[str, int, str]  # File, line and function.


class Batch(msgspec.Struct):
    """Sequences of different lengths, which were filled up to one width."""

    width: int
    lengths: list[int]


class ModelCall(msgspec.Struct):
    """A call of a module that no other module made."""

    model: str  # Its class.
    at: Line  # The user's innermost line.
    training: bool
    tracks_gradients: bool  # Autograd was on, and some of its weights require a gradient.
    padded: Batch | None = None


class Observed(msgspec.Struct):
    calls: list[ModelCall] = []
    width_set_at: Line | None = None  # Where the source states the width of the padded batches.
    steady: dict[str, list[int]] = {}  # By file, the lines whose Python numbers never changed.
