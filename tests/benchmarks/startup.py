"""Whole commands beside `import keras`, interleaved, in a folder that holds a few runs.

python -m tests.benchmarks.startup
"""

import subprocess
import sys
import tempfile
import time
from statistics import median

COMMANDS = {
    "import keras": ["-c", "import keras"],
    "train": ["-m", "kcnn", "train", "digits", "training.epochs=1"],
    "compare": ["-m", "kcnn", "compare"],
    "--help": ["-m", "kcnn", "--help"],
}


def main(rounds=3):
    seconds = {name: [] for name in COMMANDS}
    with tempfile.TemporaryDirectory() as folder:
        for name, arguments in [*COMMANDS.items()] * rounds:
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, *arguments], cwd=folder, capture_output=True, check=True
            )
            seconds[name].append(time.perf_counter() - start)
    for name, times in seconds.items():
        ratio = median(times) / median(seconds["import keras"])
        print(f"{name:14}{median(times):6.2f} s{ratio:6.2f}×   (first: {times[0]:.2f} s)")


if __name__ == "__main__":
    main()
