"""Runs a program with some system calls doing nothing, to stand in for a poor file system.

    python stub_calls.py flock=0 symlink=95 -- PROGRAM ARGUMENTS

Each named call returns that error number, or success for 0.
"""

import ctypes
import os
import platform
import struct
import sys

_CALLS = {
    "x86_64": {"flock": [73], "symlink": [88, 266]},
    "aarch64": {"flock": [32], "symlink": [36]},
}
# From linux/filter.h, linux/seccomp.h and linux/prctl.h.
_LOAD_WORD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _GIVE_ERROR = 0x7FFF0000, 0x00050000
_SET_NO_NEW_PRIVILEGES, _SET_SECCOMP, _MODE_FILTER = 38, 22, 2


def _install(stubs: list[str]) -> None:
    steps = [(_LOAD_WORD, 0, 0, 0)]  # The call's number.
    for stub in stubs:
        name, error = stub.split("=")
        for call in _CALLS[platform.machine()][name]:
            steps += [(_JUMP_IF_EQUAL, 0, 1, call), (_RETURN, 0, 0, _GIVE_ERROR | int(error))]
    steps.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    prctl = ctypes.CDLL(None).prctl
    assert prctl(_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0) == 0
    assert prctl(_SET_SECCOMP, _MODE_FILTER, program, 0, 0) == 0


if __name__ == "__main__":
    _end = sys.argv.index("--")
    _install(sys.argv[1:_end])
    os.execv(sys.argv[_end + 1], sys.argv[_end + 1 :])
