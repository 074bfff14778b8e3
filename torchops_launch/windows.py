"""Runs a command on Windows as if nothing stood between it and its caller."""

import ctypes
import shutil
import signal
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

assert sys.platform == "win32"

# PyTorch allocates with mimalloc here, which gives freed pages back after this many milliseconds.
# Its own 10 would make each layer of a network touch fresh ones.
_KEEP_PAGES = {"MIMALLOC_PURGE_DELAY": "2000"}

# JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with KILL_ON_JOB_CLOSE and SILENT_BREAKAWAY_OK.
_EXTENDED_LIMITS, _ENDS_ITS_OWN_MEMBERS = 9, struct.pack("16xI124x", 0x2000 | 0x1000)
_MAY_JOIN_A_JOB = 0x0100 | 0x0001  # PROCESS_SET_QUOTA and PROCESS_TERMINATE


def _end_with_us(process_id: int) -> None:
    """Killing the launcher closes the job's one handle, and that kills the command."""
    system, handle = ctypes.WinDLL("kernel32"), ctypes.c_void_p
    system.CreateJobObjectW.restype = system.OpenProcess.restype = handle
    job, limits = handle(system.CreateJobObjectW(None, None)), _ENDS_ITS_OWN_MEMBERS
    system.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, len(limits))
    system.AssignProcessToJobObject(job, handle(system.OpenProcess(_MAY_JOIN_A_JOB, 0, process_id)))


def run(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Returns its status."""
    # The console tells the command of these itself. Unlike SIG_IGN, a handler is not inherited.
    for number in signal.SIGINT, signal.SIGBREAK:
        signal.signal(number, lambda *_: None)
    # As a shell does. Windows itself would miss a .bat, and prefer the folder of our own program.
    program = shutil.which(command[0]) or command[0]
    process = subprocess.Popen(
        [program, *command[1:]], env={**_KEEP_PAGES, **environment}, close_fds=False
    )
    _end_with_us(process.pid)
    return process.wait()


def exit_as(status: int) -> NoReturn:
    sys.exit(ctypes.c_int32(status).value)
