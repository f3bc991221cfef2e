"""Runs the README's example and a sample of the tests for another platform, on x86-64 Linux.

windows  Python for Windows, under Wine.
arm      Python for aarch64 Linux, under QEMU.

Python comes from conda-forge by micromamba, and the libraries are that platform's wheels. An
emulator that is missing is installed by apt-get. Further arguments go to pytest, in place of the
sample.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tools.environments import dependencies, first_example, pip, run, succeeds

VERSION = "3.11"  # from 3.12, `platform` asks Windows in a way that Wine 8 lacks
TEST_TOOLS = ["pytest", "colorama", "threadpoolctl"]
ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu")
PATIENCE = 1200  # seconds for one command
SAMPLE = [
    "tests/table/test_table.py::test_cpu",
    "tests/runtime/test_platforms.py",
    "tests/runtime/test_cpu.py::test_long_sums_are_as_accurate_as_pairwise_ones",
    "tests/runtime/test_cpu.py::test_bits_do_not_depend_on_which_threads_are_free",
    "tests/runtime/test_cpu.py::test_the_first_failing_check_raises_and_the_step_stays_usable",
    "tests/runtime/test_disk_cache.py::test_a_damaged_entry_is_made_again",
    "tests/runtime/test_long_runs.py::test_code_is_freed_with_its_variant_and_with_its_function",
    "tests/runtime/routines/test_routines.py::test_lu",
]


def require(is_installed: object, *packages: str) -> None:
    if is_installed:
        return
    if os.getuid() or not shutil.which("apt-get"):
        sys.exit(f"This needs Debian's packages {' '.join(packages)}, or their like.")
    os.environ["DEBIAN_FRONTEND"] = "noninteractive"
    run("apt-get", "-qq", "update")
    run("apt-get", "-qq", "install", "--no-install-recommends", *packages)


def fetch(folder: Path, platform: str, packages: str, wheel_tags: list[str]) -> None:
    """Unpacks another platform's Python and wheels, none of which runs yet."""
    if not shutil.which("micromamba"):
        sys.exit("This needs micromamba on the PATH.")
    where = "--prefix", folder, "--platform", platform
    source = "--override-channels", "--channel=conda-forge", f"python={VERSION}"
    run("micromamba", "create", "--quiet", "--yes", *where, *source)
    options = "--no-compile", "--only-binary=:all:", "--upgrade", f"--python-version={VERSION}"
    target = "--target", folder / packages, *(f"--platform={tag}" for tag in wheel_tags)
    pip(sys.executable, "install", *options, *target, *dependencies(), *TEST_TOOLS)


@contextmanager
def windows(scratch: Path) -> Iterator[list[object]]:
    require(shutil.which("wine"), "wine", "wine64")
    os.environ["CONDA_OVERRIDE_WIN"] = "10"
    fetch(scratch / "python", "win-64", "Lib/site-packages", ["win_amd64"])
    # Microsoft's C library comes with Python. Wine's own lacks the complex functions.
    overrides = "ucrtbase=n,b;mscoree,mshtml,winedbg.exe,winemenubuilder.exe="
    os.environ.update(WINEPREFIX=str(scratch), WINEDEBUG="-all", WINEDLLOVERRIDES=overrides)
    run("wineserver", "--persistent")  # or a command might meet the last one's server as it ends
    try:
        run("wine", "winecfg", "-v", "win10", seconds=PATIENCE)
        # Through a pipe, since Python does not start under Wine if its output goes to a file.
        piped = 'exec wine "$0" "$@" </dev/null > >(cat) 2>&1'
        yield ["bash", "-c", piped, scratch / "python/python.exe"]
    finally:
        succeeds("wineserver", "--kill")  # of this prefix only
        succeeds("wineserver", "--wait")


@contextmanager
def arm(scratch: Path) -> Iterator[list[object]]:
    has_libraries = (ARM_LIBRARIES / "lib/libc.so.6").exists()
    require(shutil.which("qemu-aarch64") and has_libraries, "qemu-user", "libc6-arm64-cross")
    tags = ["manylinux2014_aarch64", *(f"manylinux_2_{minor}_aarch64" for minor in range(17, 37))]
    fetch(scratch / "python", "linux-aarch64", f"lib/python{VERSION}/site-packages", tags)
    # A script, so that `sys.executable` can be run too. The default processor emulates slowly.
    python = scratch / "python/bin/emulated"
    emulator = f'qemu-aarch64 -cpu neoverse-n1 -L {ARM_LIBRARIES} -0 "$0"'
    python.write_text(f'#!/bin/sh\nexec {emulator} "${{0%/*}}/python" "$@"\n')
    python.chmod(0o755)
    yield [python]


def main() -> None:
    platforms = {"windows": (windows, 40), "arm": (arm, 120)}  # with the step of the sample
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("platform", choices=platforms)
    options, tests = parser.parse_known_args()
    emulator, step = platforms[options.platform]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["TRACEJIT_CACHE_DIR"] = ""
    with tempfile.TemporaryDirectory(prefix="tracejit-", ignore_cleanup_errors=True) as scratch:
        try:
            with emulator(Path(scratch)) as python:
                run(*python, "-c", first_example(), seconds=PATIENCE)
                tests = tests or [f"--one-in={step}", *SAMPLE]
                run(*python, "-m", "pytest", "-q", *tests, seconds=PATIENCE)
        except subprocess.CalledProcessError as error:
            sys.exit(error.returncode)


if __name__ == "__main__":
    main()
