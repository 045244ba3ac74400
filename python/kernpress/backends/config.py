"""What to paste into a bug report."""

import platform
from importlib.metadata import version

from kernpress.backends import extension
from kernpress.backends.machine import thread_count


def show_config() -> None:
    """Print the instruction set in use, the default thread count and the versions."""
    lines = {
        "kernpress": version("kernpress"),
        "instruction set": extension.level,
        "supported here": ", ".join(extension.SUPPORTED),
        "built": ", ".join(extension.BUILT),
        "threads": thread_count(None),
        "compiler": extension.core.compiler,
        "platform": platform.platform(),
        "python": platform.python_version(),
        **{name: version(name) for name in ("numpy", "scipy", "scikit-learn")},
    }
    print("\n".join(f"{name}: {value}" for name, value in lines.items()))
