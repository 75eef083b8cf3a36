"""Runs first in every Python process of a warm test. See server.py."""
# pathlib is slow to import.
# ruff: noqa: PTH109, PTH120

import contextlib
import marshal
import os
import signal
import socket
import sys

_PROGRAMS = ("/modelfleet", "/pulumi-language-python-exec")


def _is_wanted(arguments):
    arguments = [argument for argument in arguments if argument not in ("-u", "-P")]
    first, second, *_ = *arguments, "", ""
    return (
        first.endswith(_PROGRAMS)
        or (first, second) == ("-m", "pulumi.dynamic")
        or (first == "-c" and "_double.provider" in second)
    )


def _hand_over(address):
    """This process stays as the fork's proxy. It passes signals on; each ends with the other."""
    request = {
        "cwd": os.getcwd(),
        "env": dict(os.environ),
        "executable": sys.executable,
        "arguments": sys.orig_argv[1:],
        "path": sys.path,
        "unbuffered": sys.stdout.write_through,
    }
    with socket.socket(socket.AF_UNIX) as fork:
        fork.connect(address)
        socket.send_fds(fork, [b"."], [0, 1, 2])
        fork.sendall(marshal.dumps(request))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: fork.send(bytes([received])))
        status = fork.recv(1)
    os._exit(status[0] if status else 1)


sys.path.remove(os.path.dirname(__file__))
if "WARM_PYTHON" in os.environ:
    # Every Pulumi run begins by asking pip this, which takes a second.
    if sys.orig_argv[1:] == ["-m", "pip", "list", "-v", "--format", "json"]:
        os.execlp("cat", "cat", f"{os.environ['WARM_PYTHON']}/packages.json")
    if _is_wanted(sys.orig_argv[1:]):
        _hand_over(f"{os.environ['WARM_PYTHON']}/socket")

# The file that this one hides, such as the doubles' network guard.
_self = sys.modules.pop(__name__)
with contextlib.suppress(ModuleNotFoundError):
    __import__(__name__)
sys.modules.setdefault(__name__, _self)
