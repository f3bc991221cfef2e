"""Checks the package in fresh environments. It needs only the standard library, pip and git.

install  A wheel and a git URL each install, and run the README's first example elsewhere.
oldest   The core tests pass on the lowest versions that pyproject.toml allows.
newest   The tracer's tests pass on the newest Python at hand that Numba supports.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TEST_TOOLS = ["pytest", "pytest-xdist", "hypothesis", "mpmath", "threadpoolctl", "joblib"]
TRACER_TESTS = ["tests/tracing", "tests/api"]
CORE_TESTS = [*TRACER_TESTS, "tests/runtime", "tests/table/test_table.py::test_values"]


def run(*command: object, folder: Path = ROOT) -> None:
    """PYTHONPATH is dropped, since it could stand in for a broken installation."""
    words = list(map(str, command))
    print("+", *words, flush=True)
    settings = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(words, cwd=folder, env=settings, check=True)


def pip(python: object, *arguments: object) -> None:
    run(python, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments)


def environment(folder: Path, *requirements: object, base: object = sys.executable) -> Path:
    """The Python of a new environment that holds these. Nothing is built from source but ours."""
    run(base, "-m", "venv", folder)
    pip(folder / "bin/python", "install", "--no-compile", "--only-binary=:all:", *requirements)
    return folder / "bin/python"


def dependencies() -> list[str]:
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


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

    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    elsewhere.mkdir()
    (elsewhere / "example.py").write_text(re.findall(r"```python\n(.*?)```", readme, re.S)[0])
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
    for minor, base in sorted(newer_pythons().items(), reverse=True):
        try:
            python = environment(scratch / str(minor), *dependencies(), *TEST_TOOLS, base=base)
        except subprocess.CalledProcessError:
            print(f"The dependencies do not install on Python 3.{minor}.")
        else:
            return test(python, TRACER_TESTS)
    print(f"Nothing to add to `make test`: no usable Python is newer than {sys.version}.")


def newer_pythons() -> dict[int, str]:
    """By minor version, from the PATH and from pyenv. A pyenv shim may exist and not run."""
    versions = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")) / "versions"
    found = {}
    for minor in range(sys.version_info.minor + 1, 30):
        name = f"python3.{minor}"
        for path in filter(None, [*sorted(versions.glob(f"*/bin/{name}")), shutil.which(name)]):
            if (
                subprocess.run([path, "-c", "import ensurepip"], capture_output=True).returncode
                == 0
            ):
                found[minor] = str(path)
    return found


def main() -> None:
    checks = {check.__name__: check for check in (install, oldest, newest)}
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
