"""Draw the paper's claims as four pictures, and print the numbers behind them."""

import argparse
import time
from pathlib import Path

import matplotlib.pyplot as plt
from threadpoolctl import threadpool_limits

import kernpress
from bench.paper import bounds as paper_bounds
from bench.paper import decay as paper_decay
from bench.paper import networks as paper_networks
from bench.support import timing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", nargs="?", help="directory of NAME.npz; default: generated stand-ins"
    )
    parser.add_argument("--out", type=Path, default="docs/img", help="directory for the pictures")
    pictures = {
        "spectra": lambda: paper_decay.spectra(args.data),
        "sizes": paper_decay.sizes,
        "risk": paper_networks.risks,
        "bounds": paper_bounds.bounds,
    }
    parser.add_argument("--only", choices=pictures, action="append", help="may be repeated")
    args = parser.parse_args()
    if args.data is not None and not Path(args.data).is_dir():
        parser.error(f"data must be a directory, got {args.data!r}")
    args.out.mkdir(parents=True, exist_ok=True)

    plt.switch_backend("agg")
    plt.rcParams.update({"font.size": 9, "figure.constrained_layout.use": True})
    with threadpool_limits(1):
        timing.print_header(kernpress.show_config, ("matplotlib",))
        for name in args.only or pictures:
            start, path = time.perf_counter(), args.out / f"paper-{name}.png"
            print(f"\n# {name}")
            pictures[name]().savefig(path, dpi=85)
            print(f"{path} took {time.perf_counter() - start:.0f} s", flush=True)
