"""Run a command, with its output on stderr, and print its seconds, CPU seconds and peak bytes.

A child's `ru_maxrss` starts at the size of the process that forked it, so this one imports next to nothing.
"""

import os
import sys
import time


def main(command: list[str]) -> int:
    started = time.perf_counter()
    pid = os.posix_spawn(command[0], command, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
    _, status, usage = os.wait4(pid, 0)
    seconds = time.perf_counter() - started
    print(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
