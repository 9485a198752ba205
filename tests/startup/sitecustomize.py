"""For each Python that a test starts: a third of importing and leaving torch is collecting."""

import atexit
import gc

gc.set_threshold(*gc.get_threshold()[:2], 1000)  # Young garbage is collected as ever.
atexit.register(gc.freeze)
