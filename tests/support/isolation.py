"""Runs a program in a network namespace of its own, which has only a loopback."""

import fcntl
import os
import socket
import struct
import subprocess
import sys

_SET_FLAGS, _UP_LOOPBACK_RUNNING = 0x8914, 0x49


def run_isolated(command, **options):
    """Returns what the program printed. Its children end with it."""
    unshare = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    unshare += ["--map-root-user"] * (os.geteuid() != 0)
    done = subprocess.run(
        [*unshare, sys.executable, "-P", __file__, *command], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
    return done.stdout


if __name__ == "__main__":
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP_LOOPBACK_RUNNING))
    sys.exit(subprocess.run(sys.argv[1:]).returncode)
