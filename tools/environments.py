"""Checks the package in fresh environments. It needs only the standard library, pip and git.

install  A wheel and a git URL each install, and run the README's first example elsewhere.
oldest   The core tests pass on the lowest versions that pyproject.toml allows.
newest   The tracer's tests pass on the newest Python that Numba supports. If that is not
         installed, micromamba fetches it; failing that, the newest at hand is used.
packages Objectives inside published packages are differentiated, beside the pandas that they allow.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TEST_TOOLS = ["pytest", "pytest-xdist", "hypothesis", "mpmath", "threadpoolctl", "joblib"]
TRACER_TESTS = ["tests/tracing", "tests/rules", "tests/dispatch", "tests/api"]
CORE_TESTS = [*TRACER_TESTS, "tests/runtime", "tests/table/test_table.py::test_values"]


def run(*command: object, folder: Path = ROOT, seconds: float | None = None) -> None:
    """PYTHONPATH is dropped, since it could stand in for a broken installation."""
    words = list(map(str, command))
    print("+", *words, flush=True)
    settings = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(words, cwd=folder, env=settings, check=True, timeout=seconds)


def pip(python: object, *arguments: object) -> None:
    run(python, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments)


def environment(folder: Path, *requirements: object, base: object = sys.executable) -> Path:
    """The Python of a new environment that holds these. Nothing is built from source but ours."""
    run(base, "-m", "venv", folder)
    pip(folder / "bin/python", "install", "--no-compile", "--only-binary=:all:", *requirements)
    return folder / "bin/python"


def dependencies() -> list[str]:
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


def first_example() -> str:
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    return re.findall(r"```python\n(.*?)```", readme, re.S)[0]


def test(python: Path, tests: list[str]) -> None:
    run(python, "-m", "pytest", "-q", "--numprocesses=logical", "--dist=worksteal", *tests)


def install(scratch: Path) -> None:
    # A repository of its own holds the working tree as it is, and no output of earlier builds.
    source, elsewhere = scratch / "source", scratch / "elsewhere"
    run("git", "init", "--quiet", source)
    git = "git", "--git-dir", source / ".git", "-c", "user.name=CI", "-c", "user.email="
    run(*git, "--work-tree", ROOT, "add", "--all")
    run(*git, "--work-tree", ROOT, "commit", "--quiet", "--no-gpg-sign", "--message=Snapshot")
    run("git", "reset", "--quiet", "--hard", folder=source)
    pip(sys.executable, "wheel", "--no-deps", "--wheel-dir", scratch, source)
    (wheel,) = scratch.glob("*.whl")

    elsewhere.mkdir()
    (elsewhere / "example.py").write_text(first_example())
    files = {path.relative_to(source) for path in source.glob("tracejit/**/*") if path.is_file()}
    for name, requirement in (("wheel", wheel), ("git", f"git+{source.as_uri()}")):
        python = environment(scratch / name, requirement)
        (packages,) = (scratch / name).glob("lib/*/site-packages")
        if missing := sorted(str(file) for file in files if not (packages / file).exists()):
            sys.exit(f"the {name} installation lacks {', '.join(missing)}")
        os.environ["TRACEJIT_CACHE_DIR"] = str(scratch / name / "cache")
        run(python, "example.py", folder=elsewhere)


def oldest(scratch: Path) -> None:
    floors = [requirement.replace(">=", "==") for requirement in dependencies()]
    test(environment(scratch, *floors, *TEST_TOOLS), CORE_TESTS)


def newest(scratch: Path) -> None:
    for minor in range(newest_for_numba(scratch), sys.version_info.minor - 1, -1):
        if base := installed_python(minor) or fetched_python(minor, scratch):
            python = environment(scratch / "newest", *dependencies(), *TEST_TOOLS, base=base)
            return test(python, TRACER_TESTS)
        print(f"NOT TESTED: Numba supports Python 3.{minor}. Install it, or micromamba.")


def packages(scratch: Path) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    python = environment(scratch, *dependencies(), *TEST_TOOLS, "xarray")
    pip(python, "install", "--no-compile", *project["optional-dependencies"]["packages"])
    test(python, ["-m", "slow or not slow", "tests/packages", "tests/tracing/labelled"])


def newest_for_numba(scratch: Path) -> int:
    """The highest minor version of Python for which Numba has a wheel."""
    minor = sys.version_info.minor
    download = "download", "--no-deps", "--only-binary=:all:", "--dest", scratch, "numba"
    while succeeds(sys.executable, "-m", "pip", *download, f"--python-version=3.{minor + 1}"):
        minor += 1
    return minor


def installed_python(minor: int) -> Path | None:
    """From pyenv or the PATH. A pyenv shim may exist and not run."""
    name = f"python3.{minor}"
    versions = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")) / "versions"
    paths = [*sorted(versions.glob(f"*/bin/{name}"), reverse=True), Path(name)]
    return next((path for path in paths if succeeds(path, "-c", "import ensurepip")), None)


def fetched_python(minor: int, scratch: Path) -> Path | None:
    folder = scratch / f"python3.{minor}"
    options = "--yes", "--prefix", folder, "--override-channels", "--channel=conda-forge"
    with_gil = f"python=3.{minor}=*_cp3{minor}"
    fetched = succeeds("micromamba", "create", *options, with_gil)
    return folder / "bin/python" if fetched else None


def succeeds(*command: object) -> bool:
    try:
        return not subprocess.run(list(map(str, command)), capture_output=True).returncode
    except OSError:
        return False


def main() -> None:
    checks = {check.__name__: check for check in (install, oldest, newest, packages)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=checks)
    check = checks[parser.parse_args().check]
    with tempfile.TemporaryDirectory(prefix="tracejit-") as scratch:
        try:
            check(Path(scratch))
        except subprocess.CalledProcessError as error:
            sys.exit(error.returncode)


if __name__ == "__main__":
    main()
