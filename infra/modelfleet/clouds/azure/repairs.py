"""Two repairs to the ML SDK, through private names. Where those have gone, nothing is done."""

import functools
import sys
import threading
from typing import Any

_first_use = threading.RLock()


@functools.cache
def apply() -> None:
    """Call it once the SDK is imported."""
    # It prints a dot for each poll of a deployment, which would land in our lines of progress.
    if polling := sys.modules.get("azure.ai.ml._utils._azureml_polling"):
        vars(polling)["print"] = lambda *dots, **options: None
    for name, module in list(sys.modules.items()):
        if name.startswith("azure.ai.ml.") and name.endswith(".model_base"):
            _make_one_at_a_time(vars(module).get("Model"))


def _make_one_at_a_time(base: Any) -> None:
    """The class of a reply sets itself up with its first instance. If two threads meet in that,
    one fails, and the SDK silently leaves a plain dict where an object should be."""
    if not hasattr(base, "_calculated"):
        return
    new = base.__new__

    def locked(cls: type, *arguments: Any, **options: Any) -> Any:
        with _first_use:
            return new(cls, *arguments, **options)

    base.__new__ = staticmethod(locked)
