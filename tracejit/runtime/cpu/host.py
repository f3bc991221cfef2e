"""The processor that this process runs on, as LLVM and the scheduler need to know it."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from tracejit.runtime.threads import thread_count
from tracejit.schedule.target import Target


@dataclass(frozen=True)
class Processor:
    name: str
    features: frozenset[str]
    lacking: frozenset[str] = frozenset()

    def without(self, prefix: str) -> "Processor":
        """The processor as if it lacked some features, such as all that start with "avx512"."""
        dropped = {feature for feature in self.features if feature.startswith(prefix)}
        return Processor(self.name, self.features - dropped, self.lacking | dropped)

    def target(self) -> Target:
        if "avx512vl" in self.features:
            width, registers = 64, 32
        else:
            width, registers = (
                32 if "avx" in self.features else 16,
                32 if "neon" in self.features else 16,
            )
        near, far = (
            _cache_bytes(0) or Target.near_cache_bytes,
            _cache_bytes(2) or Target.far_cache_bytes,
        )
        return Target(width, registers, thread_count(), near_cache_bytes=near, far_cache_bytes=far)


@cache
def host() -> Processor:
    try:
        flags = llvm.get_host_cpu_features()
    except RuntimeError:
        flags = {}
    # Every 64-bit Arm has NEON, but on some systems, such as macOS, LLVM lists no feature at all.
    if llvm.get_process_triple().startswith(("arm64", "aarch64")):
        flags = {**flags, "neon": True}
    present = frozenset(name for name in flags if flags[name])
    return Processor(llvm.get_host_cpu_name(), present, frozenset(flags) - present)


@cache
def _cache_bytes(index: int) -> int | None:
    """The size of one of a core's caches, where the system tells it as Linux does."""
    try:
        text = Path(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size").read_text()
        return max(16, int(text.strip().removesuffix("K"))) * 1024
    except (OSError, ValueError):
        return None
