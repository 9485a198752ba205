"""Times are exact on both sides of the size at which a double stops being enough."""

import random

import pytest
from support import select

EPOCH_US = 1_712_000_000_000_000


@pytest.mark.parametrize(
    "bases_us",
    [
        *([base] for base in (0, 2**41, 8_699_000_000_000, 2**43 - 500_000, EPOCH_US)),
        [5, 2**50, 5],
        [EPOCH_US, EPOCH_US + 10**12, EPOCH_US - 10**12, 5],
    ],
)
def test_every_nanosecond_survives(tmp_path, bases_us):
    rng = random.Random(0)
    times = [1000 * base + rng.randrange(10**9) for base in bases_us for _ in range(2000)]
    events = ",".join(
        f'{{"ph":"X","name":"a","ts":{t // 1000}.{t % 1000:03},"dur":1}}' for t in times
    )
    (tmp_path / "t.json").write_text(f"[{events}]")
    stored = select(tmp_path / "t.json", "SELECT start_ns FROM events ORDER BY event_id")
    assert stored == [(time,) for time in times]
