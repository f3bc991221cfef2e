"""The systems under test. Each is imported only in the process that times it."""

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec

from bench.systems.adapter import Adapter
from bench.workloads import GROUPS


@dataclass(frozen=True)
class System:
    package: str
    adapter: str
    groups: tuple[str, ...] = GROUPS

    def is_installed(self) -> bool:
        return find_spec(self.package) is not None

    def load(self) -> Adapter:
        return getattr(import_module(f"bench.systems.with_{self.package}"), self.adapter)()


SUBJECT = "tracejit"
BASELINE = "numpy"
OURS = (SUBJECT, "tracejit_plain_loops")
PEERS = ("jax", "torch", "torch.compile", "torch.nn", "torch.nn.compile", "pytensor")
_NOT_WIDE = tuple(group for group in GROUPS if group != "wide")
SYSTEMS = {
    "numpy": System("numpy", "ValueAlone"),
    "tracejit": System("tracejit", "Scans"),
    "tracejit_plain_loops": System("tracejit", "PlainLoops", groups=("loop",)),
    "jax": System("jax", "Jit"),
    "torch": System("torch", "Eager", _NOT_WIDE),
    "torch.compile": System("torch", "Compiled", _NOT_WIDE),
    "torch.nn": System("torch", "EagerKernels", groups=("model",)),
    "torch.nn.compile": System("torch", "CompiledKernels", groups=("model",)),
    "pytensor": System("pytensor", "NumbaMode", ("small", "fused", "loop", "dense")),
}
