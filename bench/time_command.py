"""Time one command: `python time_command.py FILE COMMAND...`.

FILE receives the wall time and CPU time in seconds, and the peak memory in MB. This is a separate,
minimal process because a child inherits its parent's peak memory as its initial value.
"""

import os
import sys
import time

if __name__ == "__main__":
    start_time = time.monotonic()
    child_pid = os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ)
    _, status, usage = os.wait4(child_pid, 0)
    metrics = time.monotonic() - start_time, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    with open(sys.argv[1], "w") as file:  # noqa: PTH123 - importing pathlib raises the peak memory
        print(*metrics, file=file)
    sys.exit(os.waitstatus_to_exitcode(status))
