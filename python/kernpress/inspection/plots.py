"""Where a picture goes. matplotlib is imported on use."""

from typing import Any

from kernpress.extras import require


def given_or_new(ax: Any) -> Any:
    """These axes, or those of a new figure if None."""
    if ax is None:
        _, ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")
    return ax
