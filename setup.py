"""The one thing that pyproject.toml cannot say: the C extension, without which the install still succeeds."""

import sysconfig
from pathlib import Path

from setuptools import Extension, setup

SOURCES = Path("native")

setup(
    ext_modules=[
        Extension(
            "probe_tui.core.measure._loop",
            sources=sorted(map(str, SOURCES.glob("*.c"))),
            depends=sorted(map(str, SOURCES.glob("*.h"))),
            # The compiler may fuse no product with a sum, or a tolerance's edge would depend on the CPU.
            extra_compile_args=["-O3", "-std=gnu11", "-ffp-contract=off", "-fvisibility=hidden"],
            py_limited_api=True,
            optional=True,
        )
    ],
    # A free-threaded Python has no stable ABI, and would refuse to build a wheel that claims it.
    options={}
    if sysconfig.get_config_var("Py_GIL_DISABLED")
    else {"bdist_wheel": {"py_limited_api": "cp310"}},
)
