"""A CUDA device as the scheduler sees it. The constants are estimates: none was tuned on a GPU."""

from dataclasses import dataclass

from tracejit.ops.contraction import Matrices
from tracejit.schedule.target import Target

WARP = 32


@dataclass(frozen=True)
class GpuTarget(Target):
    """`threads` counts the processors, each of which runs several blocks at once."""

    vector_bytes: int = 16
    vector_registers: int = 32
    threads: int = 132
    near_cache_bytes: int = 32 * 1024
    far_cache_bytes: int = 128 * 1024
    has_atomics: bool = True

    # Arithmetic is cheap beside memory, and a barrier is dear beside either.
    repeated_cost: int = 4
    recomputed_cost: int = 100
    tiled_elements: int = 4096
    total_stack_bytes: int = 0  # kernels place their own small buffers
    cleared_bytes: int = 42 * 1024  # shared memory must not be read before it is written

    # Blocks
    block_threads: int = 256
    lone_block_threads: int = 512  # the most for a kernel of one block
    resident_blocks: int = 4  # on one processor, which leaves each thread 64 registers
    crowded_words: int = (
        16  # a nest that holds this many gets half the blocks, and twice the registers
    )
    crowded_cost: int = 300  # and so does one with this much arithmetic
    tile_elements: int = 4096  # what a tile's largest stage should cover
    tile_shared_bytes: int = 34 * 1024  # more would leave a processor too few blocks
    shared_bytes: int = 42 * 1024  # static shared memory ends at 48 KiB, and joins need some
    held_words: int = 48  # registers of a thread for the reductions of a nest, or of all tiles

    # Launches
    block_cost: int = 300_000  # less work than this is not worth a kernel of its own
    looped_cost: int = 4_000_000  # nor this, where it would move a loop or a branch to the host
    looped_elements: int = 8192  # unless a graph replays the loop, and a stage writes this many
    fewest_replayed: int = 3  # launches in a CUDA graph
    most_replayed: int = 50_000
    kernel_buffers: int = 400  # steps are not joined into a kernel with more arguments

    # Rewrites
    library_product_side: int = 8  # cuBLAS takes products with no side shorter than this,
    product_terms: int = 1 << 20  # and at least this many multiplications
    serial_writes: int = 256  # more writes that may collide are sorted out in parallel
    early_check_elements: int = 1 << 16  # with an array this large, indices are checked first
    scan_chunk: int = 1024  # longer running reductions are cut into pieces of this length

    # Inputs that do not start on a multiple of `vector_bytes`, by position
    unaligned: frozenset[int] = frozenset()

    def prefers_library(self, product: Matrices, itemsize: int, is_symmetric: bool) -> bool:
        batch, m, n, k, *_ = product
        return min(m, n, k) >= self.library_product_side and batch * m * n * k >= self.product_terms

    def occupancy(self, tiles: int) -> float:
        return min(1, tiles / (2 * self.threads))
