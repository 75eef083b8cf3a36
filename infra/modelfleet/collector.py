"""The garbage collector, set for processes that mostly import SDKs and build lasting objects."""

import atexit
import gc

# At the default of 700 it walks the same live objects again and again.
_NEW_OBJECTS_PER_PASS = 100_000


def relax() -> None:
    gc.set_threshold(_NEW_OBJECTS_PER_PASS)
    # Else a last pass frees, one by one, what the system is about to take back whole.
    atexit.register(gc.freeze)
