"""A mover in a new process, as in a Job, which says when it finished each step."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from shardwright.move.mover import carry_out_move


def start(placed):
    return subprocess.Popen(
        [sys.executable, __file__], stdout=subprocess.PIPE, env=os.environ | {"MOVE": json.dumps(placed)}
    )


def collect(process):
    """Gives (step, monotonic time) pairs, and the process's peak memory in bytes."""
    steps, peak = json.loads(process.communicate()[0])
    assert all(step != "failed" for step, _ in steps), "an attempt failed"
    return steps, peak


if __name__ == "__main__":
    steps = [(step, time.monotonic()) for step in carry_out_move(*json.loads(os.environ["MOVE"]))]
    kilobytes = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    print(json.dumps([steps, 1024 * int(kilobytes)]))
