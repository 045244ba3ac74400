"""Exits with 0 if pip or uv started this build in order to install it on this machine.

A build back end gets the same request from `pip install` as from `pip wheel`, so only the front
end's command line tells them apart. Any failure here counts as a wheel for distribution, which is
slower to build but runs everywhere.
"""

import re
import sys
from pathlib import Path

import psutil

FRONT_END = re.compile(r"(pip[\d.]*|uv)(\.exe)?")
INSTALLS = {"install", "sync", "add", "run"}
DISTRIBUTES = {"wheel", "build"}


def is_install(command: list[str]) -> bool | None:
    """None if this is no front end's command line."""
    if not any(FRONT_END.fullmatch(Path(word).name) for word in command):
        return None
    verb = next((word for word in command if word in INSTALLS | DISTRIBUTES), None)
    return verb in INSTALLS


if __name__ == "__main__":
    # CMake and the back end come first. Any further up, a pip or uv did not ask for this build.
    launchers = 4 if sys.platform == "win32" else 0
    ancestors = psutil.Process().parents()[: 3 + launchers]
    answers = (is_install(process.cmdline()) for process in ancestors)
    sys.exit(0 if next((answer for answer in answers if answer is not None), False) else 1)
