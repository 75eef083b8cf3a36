"""A fork must be a fair stand-in for the process that was started."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support import wait_until
from tests.warm.server import cold

pytestmark = pytest.mark.slow

PROGRAM = """
import atexit, os, sys
print("pulumi" in sys.modules, file=sys.stderr)
atexit.register(print, "at exit")
print(sys.argv, sys.executable, os.getcwd(), os.environ["GUARDED"], os.environ["A"], input())
sys.exit(3)
"""
WAITING = "import os, time; print(os.getpid(), flush=True); time.sleep(60)"


def test_a_fork_behaves_as_the_process_would_and_runs_its_sitecustomize(warm_python, tmp_path):
    (tmp_path / "modelfleet").write_text(PROGRAM)
    (tmp_path / "sitecustomize.py").write_text("import os; os.environ['GUARDED'] = 'yes'")
    env = warm_python({"A": "b c", "PYTHONPATH": str(tmp_path)})
    command = [sys.executable, tmp_path / "modelfleet", "up", "-u"]
    options = {"cwd": tmp_path, "input": "typed\n", "capture_output": True, "text": True}
    fork, fresh = (subprocess.run(command, env=e, **options) for e in (env, cold(env)))
    assert (fork.stderr, fresh.stderr) == ("True\n", "False\n")
    assert (fork.returncode, fork.stdout) == (3, fresh.stdout)
    assert fork.stdout.endswith("yes b c typed\nat exit\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_fork_too(warm_python, tmp_path, number):
    (tmp_path / "modelfleet").write_text(WAITING)
    command = [sys.executable, tmp_path / "modelfleet"]
    with subprocess.Popen(command, env=warm_python({}), stdout=subprocess.PIPE) as started:
        fork = int(started.stdout.readline())
        assert fork != started.pid
        os.kill(started.pid, number)
        wait_until(lambda: not psutil.pid_exists(fork), 20)
    assert started.returncode != 0
