"""The main job, for a new environment that holds only kernpress and what it requires.

With `--wheel`, also checks that the install holds every instruction set, or those that
KERNPRESS_LEVELS lists.
"""

import os
import platform
import sys
import tempfile
from importlib.metadata import files
from pathlib import Path

import numpy as np
from sklearn.datasets import make_friedman1

import kernpress
from kernpress.backends import extension

assert Path(kernpress.__file__).resolve().is_relative_to(Path(sys.prefix).resolve())
shipped = {file.name for file in files("kernpress")}
expected = {
    "py.typed",
    "_core_baseline.pyi",
    "formulas.hpp",
    "THIRD_PARTY_NOTICES.md",
    "MPL-2.0.txt",
}
assert expected <= shipped, f"the wheel lacks {expected - shipped}"
if "--wheel" in sys.argv and platform.machine() in ("x86_64", "AMD64"):
    levels = os.environ.get("KERNPRESS_LEVELS", ",".join(extension.LEVELS))
    assert ",".join(extension.BUILT) == levels, f"the wheel holds only {extension.BUILT}"
assert extension.level == extension.SUPPORTED[-1]
kernpress.show_config()

X, y = make_friedman1(4000, noise=1.0, random_state=0)
train, test = (X[:3000], y[:3000]), (X[3000:], y[3000:])
model = kernpress.KernelRegressor(random_state=0).fit(*train)
small = kernpress.compress(model, *train, n_components=32)
with tempfile.TemporaryDirectory() as directory:
    path = Path(directory, "model.safetensors")
    kernpress.save(small, path)
    size, loaded = path.stat().st_size, kernpress.load(path)

scores = model.score(*test), loaded.score(*test)
print(f"R2 {scores[0]:.3f}, and {scores[1]:.3f} from a file of {size} bytes")
assert min(scores) > 0.94  # the noise allows 0.96
assert size < 4000
assert np.array_equal(loaded.predict(X), small.predict(X))
