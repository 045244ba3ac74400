"""Large sets: default fits, classes, every row and its memory, and error bars beside GPyTorch."""

import argparse
import itertools
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import norm
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import kernpress
from bench.support import datasets, timing
from bench.support.timing import timed

# Not far beyond these rows, KernelRidge crashes in OpenBLAS's threaded Cholesky.
CASES = {"california": 16_000, "kin40k": 16_000}
# Each peer must come this close to the dense solution's test RMSE.
MARGIN = 1.005
PRECONDITIONER_RANK, TOLERANCES = 500, (0.3, 0.1, 0.03, 0.01, 0.003)


def ours(gamma, alpha):
    given = {"gamma": gamma, "alpha": alpha, "fit_intercept": False, "n_components": "all"}
    return kernpress.KernelRegressor("rbf", **given, random_state=0, verbose=False)


def gpytorch_fit(X, y, gamma, alpha, tolerance):
    """In float32, with K stored. Returns a function that predicts."""
    import gpytorch
    import torch

    kernel, X = gpytorch.kernels.RBFKernel(), torch.tensor(X, dtype=torch.float32)
    kernel.lengthscale = (2 * gamma) ** -0.5
    kernel.requires_grad_(False)
    settings = gpytorch.settings
    with (
        settings.cg_tolerance(tolerance),
        settings.max_cg_iterations(5000),
        settings.max_preconditioner_size(PRECONDITIONER_RANK),
    ):
        system = kernel(X).evaluate_kernel().add_diagonal(torch.tensor([alpha]))
        a = system.solve(torch.tensor(y, dtype=torch.float32))
    return lambda Q: (kernel(torch.tensor(Q, dtype=torch.float32), X) @ a).numpy()


def compare(name, n, directory):
    data, spec = datasets.load(name, directory), datasets.SETS[name]
    X, y, gamma, alpha = data.X[:n], data.y[:n], spec.gamma, spec.alpha(n)
    dense = KernelRidge(alpha, kernel="rbf", gamma=gamma)
    dense, dense_seconds = timed(partial(dense.fit, X, y))
    exact = data.rmse(dense.predict(data.X_test))
    model, seconds = timed(partial(ours(gamma, alpha).fit, X, y))
    # Only the loosest tolerance that is accurate enough counts toward the peer's time.
    for tolerance in TOLERANCES:
        predict, peer_seconds = timed(partial(gpytorch_fit, X, y, gamma, alpha, tolerance))
        if (peer := data.rmse(predict(data.X_test))) <= MARGIN * exact:
            break
    return {
        "set": f"{name}, {n:,}",
        "kernpress": f"{seconds:.2f} s ({data.rmse(model.predict(data.X_test)):.4f})",
        "passes": model.n_iter_,
        "KernelRidge": f"{dense_seconds:.1f} s ({exact:.4f}), {dense_seconds / seconds:.1f}×",
        "GPyTorch": f"{peer_seconds:.1f} s ({peer:.4f}), {peer_seconds / seconds:.1f}×",
    }


def job(n):
    model = ours(1 / 8, 0.3).set_params(kernel="matern32")
    return partial(model.fit, *datasets.generate(n, 8))


def memory(n):
    peak, seconds = timed(timing.peak_bytes, job, n)
    return {"rows": n, "MB above the input": round(peak / 1e6), "seconds": round(seconds)}


def default_fit(name, directory):
    data = datasets.load(name, directory, standardise=False)
    model, seconds = timed(
        kernpress.KernelRegressor(random_state=0, verbose=False).fit, data.X, data.y
    )
    boosting = HistGradientBoostingRegressor(max_iter=500, random_state=0).fit(data.X, data.y)
    errors = [f"{data.rmse(each.predict(data.X_test)):.3f}" for each in (model, boosting)]
    return {
        "set": name,
        "RMSE": errors[0],
        "boosting": errors[1],
        "landmarks": len(model.landmarks_),
        "seconds": f"{seconds:.1f}",
    }


def classes(name, X, y, X_test, y_test):
    """SVC would take half an hour on the largest."""
    models = {"kernpress": kernpress.KernelClassifier(random_state=0, verbose=False)}
    if len(y) < 20_000:
        models["SVC"] = make_pipeline(
            StandardScaler(), SVC(C=10, cache_size=2000, probability=True)
        )
    row = {"set": name, "kernpress": "", "SVC": ""}
    for who, model in models.items():
        _, seconds = timed(model.fit, X, y)
        row[who] = f"{model.score(X_test, y_test):.1%} in {seconds:.1f} s"
    return row


def class_sets(directory, fashion):
    X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    yield "digits", X, y, X_test, y_test
    yield "letter", *datasets.letter(directory)
    if fashion:
        yield "3,000 images", *(part[:3000] for part in datasets.fashion_mnist(fashion))
        yield "Fashion-MNIST", *datasets.fashion_mnist(fashion)


def variational(X, y, X_test, inducing, seconds):
    """GPyTorch's SVGP, trained for so long. Gives means and deviations of new observations."""
    import gpytorch
    import torch

    X, y, X_test = (torch.tensor(each, dtype=torch.float32) for each in (X, y, X_test))

    class Process(gpytorch.models.ApproximateGP):
        def __init__(self):
            law = gpytorch.variational.CholeskyVariationalDistribution(inducing)
            super().__init__(
                gpytorch.variational.VariationalStrategy(self, X[:inducing].clone(), law)
            )
            self.kernel = gpytorch.kernels.ScaleKernel(
                gpytorch.kernels.MaternKernel(1.5, ard_num_dims=X.shape[1])
            )

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))

    model, noise, start = Process(), gpytorch.likelihoods.GaussianLikelihood(), time.perf_counter()
    objective = gpytorch.mlls.PredictiveLogLikelihood(noise, model, len(y))
    adam = torch.optim.Adam([*model.parameters(), *noise.parameters()])
    for batch in itertools.cycle(torch.randperm(len(y)).split(1024)):
        if (left := 1 - (time.perf_counter() - start) / seconds) <= 0:
            break
        adam.param_groups[0]["lr"] = 0.05 * left
        adam.zero_grad()
        (-objective(model(X[batch]), y[batch])).backward()
        adam.step()
    with torch.no_grad():
        found = noise.eval()(model.eval()(X_test))
        return found.mean.numpy(), found.stddev.numpy()


def error_bars():
    """GPyTorch gets ten times as long as a default fit and its error bars take."""
    X, y = datasets.generate(50_000, 8)
    (X, X_test), (y, y_test) = np.split(X, [40_000]), np.split(y / y.std(), [40_000])

    def ours():
        model = kernpress.KernelRegressor(uncertainty=True, random_state=0, verbose=False).fit(X, y)
        mean, std = model.predict(X_test, return_std=True)
        return mean, np.sqrt(std**2 + model.noise_variance_)

    found = {"kernpress": timed(ours)}
    for inducing in (128, 512):
        found[f"SVGP, {inducing} points"] = timed(
            variational, X, y, X_test, inducing, 10 * found["kernpress"][1]
        )
    return [
        {
            "model": name,
            "log likelihood": f"{norm.logpdf(y_test, *law).mean():.4f}",
            "seconds": f"{seconds:.1f}",
        }
        for name, (law, seconds) in found.items()
    ]


def main():
    parts = {
        "defaults": lambda: [default_fit(name, args.directory) for name in list(datasets.SETS)[:6]],
        "classes": lambda: [classes(*each) for each in class_sets(args.directory, args.fashion)],
        "all": lambda: [compare(name, n, args.directory) for name, n in CASES.items()],
        "memory": lambda: [memory(n) for n in (20_000, 200_000)],
        "bars": error_bars,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="of NAME.npz files")
    parser.add_argument("--fashion", type=Path, help="holds Fashion-MNIST's four .gz files")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    timing.print_header(kernpress.show_config)
    for name in args.parts:
        timing.print_table(name, parts[name]())
