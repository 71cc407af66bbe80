"""The command line that the benchmarks share."""

import argparse
import inspect
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path


def data_folder(text):
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder. docs/benchmark-data.md says what it must hold.")
    return Path(text)


def beside_detect(path, command, *options):
    """Time a command on a file, and `detect` on the same file, each in a new process."""

    def measured(*arguments):
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "bayesad", *arguments], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return time.perf_counter() - start, usage.ru_maxrss / 2**20

    seconds, gibibytes = measured(command, path, *options)
    return {"seconds": seconds, "GiB": gibibytes, "time over detect's": seconds / measured("detect", path)[0]}


def run_studies(*studies, on_request=()):
    """Run the studies named on the command line, or all but those `on_request`, and print what each returns."""
    by_name = {study.__name__: study for study in (*studies, *on_request)}
    parser = argparse.ArgumentParser(
        description=sys.modules["__main__"].__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", nargs="*", choices=list(by_name))
    parser.add_argument("--data", type=data_folder, help="the folder of public data")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for study in [by_name[name] for name in arguments.study] or studies:
        needs_data = "data" in inspect.signature(study).parameters
        if needs_data and arguments.data is None:
            print(f"{study.__name__}: skipped, since it needs --data")
            continue
        for name, value in (study(arguments.data) if needs_data else study()).items():
            print(f"{study.__name__}: {name}: {value if isinstance(value, str) else f'{float(value):.4g}'}", flush=True)
