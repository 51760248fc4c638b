"""Peak memory and CPU time of `nfconstraint throw`, for each format.

Usage: python benchmarks/throws.py MODEL.nfm [COUNT ...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path


def measure(model: str, count: str, suffix: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / f"throws.{suffix}"
        arguments = ["throw", model, "-n", count, "--seed", "1", "--log-prob", "-o", str(output)]
        command = [sys.executable, "-m", "nfconstraint.cli", *arguments]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"failed: {' '.join(command)}")
        megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        return (
            f"| {suffix} | {count} | {megabytes:.0f} MB | {usage.ru_utime + usage.ru_stime:.0f} s "
            f"| {output.stat().st_size / 1e9:.2f} GB |"
        )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    print("| Format | Throws | Peak memory | CPU time | File |\n| --- | --- | --- | --- | --- |")
    for suffix in ("csv", "npz", "root"):
        for count in sys.argv[2:] or ["1e5", "1e6"]:
            print(measure(sys.argv[1], count, suffix), flush=True)
