"""Time each public feature, through each interface, against its nearest peer, worst first."""

import argparse
import multiprocessing
import os
import re
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import kernpress
from bench.cells import (
    contest,
    default_models,
    estimators,
    features,
    fits,
    growth,
    interfaces,
    predictions,
    tables,
)
from bench.support import peers, timing
from kernpress.backends import extension

# NumPy and SciPy each bring an OpenBLAS, whose idle threads would spin and slow the other.
FOR_THE_PEERS = {"OPENBLAS_THREAD_TIMEOUT": "18"}
# Holds kernpress and every peer to AVX2.
AVX2 = {
    "KERNPRESS_ISA": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
AVX2_CELLS = (
    r"^(fit|predict) n=[23]0000 d=\d+ s=1024|^fit n=(200000 d=12|40960) |^fit kin40k"
    r"|^exact|one row"
    r"|^(gram|Lev|classifier|return_std).* s=1024|^(memory map|Dask) fit n=[12]00?000 "
)


def run_cells(options, pattern, prefix):
    timing.print_header(kernpress.show_config, ("falkon", "torch") if peers.falkon else ())
    outcomes = {}
    for module in (fits, estimators, predictions, features, tables, default_models, interfaces):
        for name, build in module.cells(options):
            if re.search(pattern, name) and re.search(options.only, prefix + name):
                outcome = outcomes[prefix + name] = contest.run(build())
                print(*as_row(prefix + name, outcome).values(), sep=" | ", file=sys.stderr)
    return outcomes


def with_environment(variables, *arguments):
    """Libraries read these as they load, so it takes a new process."""
    with (
        patch.dict(os.environ, FOR_THE_PEERS | variables),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(run_cells, *arguments).result()


def as_row(name, outcome):
    return {
        "cell": name,
        "ms": f"{1000 * outcome.seconds:.4g}",
        "peer": outcome.peer,
        "its ms": f"{1000 * outcome.peer_seconds:.5g}",
        "errors": f"{outcome.error:.4f} / {outcome.peer_error:.4f}" if outcome.error else "",
        "speed-up": f"{outcome.speed_up:.2f}×",
        "target": f"{outcome.target:g}×",
        "missed": ", ".join(outcome.faults),
    }


def print_summary(outcomes):
    groups = {}
    for name, outcome in outcomes.items():
        kind = re.sub(r" \w+=.*", "", re.sub(r"(?<=fit) \w+(?= s=)", "", name))
        groups.setdefault((kind, outcome.target), []).append(outcome)
    groups["all fits with s ≥ 1024, n ≥ 10s, d ≤ 100 and up to 10 outputs (mean ≥ 10×)", 3.0] = [
        outcome for outcome in outcomes.values() if outcome.headline
    ]
    rows = []
    for (kind, target), group in groups.items():
        if ratios := [outcome.speed_up for outcome in group]:
            rows.append(
                {
                    "cells": kind,
                    "count": len(ratios),
                    "least": f"{min(ratios):.2f}×",
                    "geometric mean": f"{statistics.geometric_mean(ratios):.1f}×",
                    "most": f"{max(ratios):.1f}×",
                    "target": f"{target:g}×",
                    "missed": sum(bool(outcome.faults) for outcome in group),
                }
            )
    timing.print_table("Speed-ups", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path, help="of NAME.npz files, for more cells")
    parser.add_argument("--cpp", type=Path, help="the built kernpress_fit, for the C++ cells")
    parser.add_argument("--only", default="", help="a regular expression for the cells' names")
    options = parser.parse_args()

    outcomes = with_environment({}, options, "", "")
    if extension.level == "avx512" and "avx2" in extension.BUILT:
        outcomes |= with_environment(AVX2, options, AVX2_CELLS, "AVX2 ")
    if outcomes:
        ranked = sorted(outcomes.items(), key=lambda item: item[1].speed_up / item[1].target)
        timing.print_table("The worst ratio first", [as_row(*item) for item in ranked])
        print_summary(outcomes)
    if re.search(options.only, "growth"):
        timing.print_table("Growth", list(growth.rows()))
