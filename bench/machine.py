"""The hardware and the versions that a figure was measured on."""

import os
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path

PACKAGES = ("tracejit", "numpy", "scipy", "numba", "llvmlite", "jax", "torch", "pytensor")


def processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def describe() -> dict[str, str]:
    versions = [f"Python {platform.python_version()}"]
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {
        "Machine": f"{processor()}, {cores} cores, {platform.system()}",
        "Versions": ", ".join(versions),
    }
