from kernpress.backends._core_baseline import *  # noqa: F403
