"""Runs a command on Linux or macOS as if nothing stood between it and its caller."""

import ctypes
import errno
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

_RELAYED = [
    getattr(signal, f"SIG{name}") for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM")
]
_SET_PARENT_DEATH_SIGNAL = 1


class _Witness:
    """A signal to the whole process group, such as Ctrl-C, has reached the command already, and a
    second would cut its clean-up short. This idle member of the group tells, by dying of it."""

    def __init__(self, prepare: Callable[[], None]) -> None:
        quiet, script = subprocess.DEVNULL, "ulimit -c 0; read _"
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=quiet,
            stderr=quiet,
            preexec_fn=prepare,
        )

    def saw(self, number: int) -> bool:
        try:
            return self._shell.wait(0.05) == -number
        except subprocess.TimeoutExpired:
            return False

    def dismiss(self) -> None:
        self._shell.communicate()


def _start(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(command, **options)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    return subprocess.Popen(["/bin/sh", "-c", '"$@"', "sh", *command], **options)  # it has no #!


def run(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Returns its status, or minus the signal that ended it."""
    relayed = {number for number in _RELAYED if signal.getsignal(number) != signal.SIG_IGN}
    awaited = {*relayed, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, lambda *_: None)  # or some systems would drop it
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)

    def prepare() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def prepare_command() -> None:
        prepare()
        if sys.platform == "linux":  # the one way to pass SIGKILL on
            ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)

    witness = _Witness(prepare)
    try:
        process = _start(command, env=environment, close_fds=False, preexec_fn=prepare_command)
        while process.poll() is None:
            if (number := signal.sigwait(awaited)) == signal.SIGCHLD:
                continue
            if witness.saw(number):
                witness = _Witness(prepare)
            else:
                process.send_signal(number)
        return process.returncode
    finally:
        witness.dismiss()


def exit_as(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
    sys.exit(status)
