"""Where a platform wheel keeps an installation of Weft.

It is apart from the `weft` package so that the commands start without importing NumPy and gRPC.
"""

import os
import signal
import sys

BIN = os.path.join(os.path.dirname(__file__), "bin")


def environment() -> dict[str, str]:
    """This process's variables, and those that say where pip has put NVIDIA's libraries."""
    homes = [os.path.abspath(os.path.join(directory, "nvidia/cu13")) for directory in sys.path]
    folders = [os.path.join(home, "lib") for home in homes]
    found = {"WEFT_CUDA_LIBRARIES": os.pathsep.join(filter(os.path.isdir, folders))}
    for home, folder in zip(homes, folders, strict=True):
        if os.path.exists(os.path.join(folder, "libnvrtc.so.13")):
            found.setdefault("WEFT_NVRTC_HOME", home)
    return {**found, **os.environ}


def main() -> None:
    """The wheel's `weft` and `weftd` commands."""
    # Python ignores these signals, and a program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    program = os.path.join(BIN, os.path.basename(sys.argv[0]))
    os.execve(program, [program, *sys.argv[1:]], environment())
