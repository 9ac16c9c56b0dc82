import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

WHEELYARD = [sys.executable, "-m", "wheelyard"]


def is_running(command: str) -> bool:
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if file.read_bytes().replace(b"\0", b" ").strip() == command.encode():
                return True
    return False


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def interrupted(arguments, command: str):
    """Press Ctrl-C once wheelyard has started `command`, and see that the command ends too."""
    with subprocess.Popen([*WHEELYARD, *arguments]) as child:
        wait_for(lambda: is_running(command) or child.poll() is not None)
        child.send_signal(signal.SIGINT)
        assert child.wait(60) == 130
    wait_for(lambda: not is_running(command), 5)
