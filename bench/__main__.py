"""Runs one suite of benchmarks: python -m bench NAME DATA. Add --help for its options."""

import argparse
import importlib
import pkgutil
import sys

from bench import suites

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument(
        "name", choices=[each.name for each in pkgutil.iter_modules(suites.__path__)]
    )
    name = parser.parse_args(sys.argv[1:2]).name
    sys.argv[:2] = [f"python -m bench {name}"]
    importlib.import_module(f"bench.suites.{name}").main()
