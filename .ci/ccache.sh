# shellcheck shell=bash
# Source this with a directory. pip's builds of sources anywhere under it then share their objects.
export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$1
