"""Runs Python with some arguments and a terminal for standard error, and prints what it used.

A process's peak memory starts at its parent's, so this one imports nothing large.
"""

import json
import os
import pty
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import pairwise

MARK = "<timed>"
"""If standard error has it twice, only silence between the two counts."""


def main() -> None:
    ours, theirs = pty.openpty()
    with tempfile.TemporaryFile("w+") as printed:
        started, times, marks, said = time.perf_counter(), [0.0], [], b""
        child = subprocess.Popen([sys.executable, *sys.argv[1:]], stdout=printed, stderr=theirs)
        os.close(theirs)
        # Linux ends a terminal's output with an error.
        with suppress(OSError):
            while text := os.read(ours, 2**16):
                marks += [len(times)] * text.count(MARK.encode())
                times.append(time.perf_counter() - started)
                said = (said + text)[-2_000:]
        # A review or a verification that does not pass has still done its work.
        if child.wait() not in (0, 3):
            sys.exit(said.decode(errors="replace"))
        times.append(seconds := time.perf_counter() - started)
        printed.seek(0)
        last_line = printed.read().strip().rpartition("\n")[2]
    heard = times[marks[0] : marks[-1] + 1] if marks else times
    silence = max((after - before for before, after in pairwise(heard)), default=0)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    megabytes = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(json.dumps([seconds, megabytes, used.ru_utime + used.ru_stime, silence, last_line]))


if __name__ == "__main__":
    main()
