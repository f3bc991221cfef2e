"""The machine as the scheduler sees it, and its tuning constants.

Costs are in the unit of `ScalarFunction.cost`: roughly, vector instructions.
"""

from dataclasses import dataclass

from tracejit.ops.contraction import Matrices


@dataclass(frozen=True)
class Target:
    vector_bytes: int = 32
    vector_registers: int = 16
    threads: int = 1
    has_atomics: bool = False  # threads may add into one array, so a scatter needs no copies
    near_cache_bytes: int = 32 * 1024  # of one core, as is the next
    far_cache_bytes: int = 512 * 1024

    # Inlining against storing
    repeated_cost: int = 2  # the most that is computed again for each of a few readers
    inlined_cost: int = 200  # expressions are cut here, which keeps lowering linear
    recomputed_cost: int = 40  # the most extra work that beats a trip to memory
    short_axis: int = 4  # axes up to this long are unrolled, not looped over
    unrolled_copies: int = 16
    stack_bytes: int = 256  # buffers up to this size may live in registers
    total_stack_bytes: int = 64 * 1024
    cleared_bytes: int = 0  # up to this size, rows that a loop may leave unwritten start as zeros

    # Regions
    tiled_elements: int = 2048  # smaller stages never start a region
    region_reach: int = 500  # how many steps ahead a region looks for members
    refused_siblings: int = 32  # after this many it seeks only readers, which bounds the search
    product_terms_per_copy: int = 512  # they are cheap, so it takes many to pay for a sum's copy
    thin_tile: int = 16  # a product with fewer rows hardly reuses its other operand
    awkward_tiles: int = 16  # how much slower tiles are that reuse nothing, or use no whole line
    threaded_cost: int = 30_000  # less work than this is not worth a second thread

    # Tiles
    shortest_run: int = 256  # a tile reads at least this many neighbouring bytes of an array
    tile_vectors: int = 8  # the fewest in a tile whose rows are the vector axis,
    summed_tile_vectors: int = 32  # and if their lanes are summed at the end of each tile
    product_tile: int = 128  # the rows that a product wants
    uneven_tiles: int = 8  # with fewer for each thread, tiles are sized to share out evenly
    tile_overhead: int = 4  # what starting a tile costs, in rows
    prefetch_bytes: int = 1024  # the most that one step asks for, of one array
    tape_bytes: int = 4 << 20  # the stores to a longer tape ask for their cache lines ahead

    # Sums
    plain_additions: int = 64  # longer sums in registers are compensated
    settling_period: int = 16  # tiles between compensations, unless a sum needs them sooner
    work_per_settling: int = 32  # and this many times their cost in other work

    # Nests
    nest_reach: int = 24  # how many nests back a stage looks for one to join
    nest_stages: int = 64
    light_cost: int = 16  # cheaper bodies are unrolled
    covered_latency: int = 14  # the processor overlaps iterations whose chains are no longer

    # Ctrl-C, in scalar operations
    unpolled_work: int = 1 << 30  # a loop with no more than this in all never looks for it
    unpolled_region: int = 1 << 28  # the same for a region, of which a step may have many
    polled_work: int = 1 << 24  # between two looks
    most_passes_per_poll: int = 4096
    most_tiles_per_poll: int = 64
    most_calls_per_poll: int = 256  # of a library, whose time is only guessed

    # Products
    product_rows: int = 12  # the most in a block of registers
    heavy_product: int = 1 << 24  # terms
    block_depth: int = 256  # terms of a sum that pay for adding it to memory
    far_stride: int = 1024  # bytes; a walk with such steps misses the cache and the TLB
    panel_reuse: int = 48  # an operand read this often is worth copying into panels
    library_product_side: int = 192  # BLAS takes no product with a shorter side
    cached_rows: int = 40  # of one operand, so that each load of the other serves enough of them

    def prefers_library(self, product: Matrices, itemsize: int, is_symmetric: bool) -> bool:
        """Ours need a tile of one operand, or the result, in the cache. BLAS halves `x.T @ x`."""
        if is_symmetric and min(product.m, product.k) >= self.library_product_side // 2:
            return True
        deep = product.k * itemsize * self.cached_rows > self.far_cache_bytes
        wide = min(product.m, product.n) >= self.library_product_side
        return deep and wide and product.m * product.n * itemsize > self.tile_bytes

    def occupancy(self, tiles: int) -> float:
        """Roughly the share of the machine that a region with this many tiles keeps busy."""
        return 0.5 if tiles < 2 * self.threads else 1

    def threads_for(self, cost: float, tiles: int) -> int:
        return max(1, min(self.threads, tiles, int(2 * cost / self.threaded_cost)))

    @property
    def longest_plain_sum(self) -> int:
        """Where compensation is dear: for sums that are kept in memory, and in matrix products."""
        return 8 * self.plain_additions

    @property
    def tile_bytes(self) -> int:
        """The most that one tile should touch, or a thread keep a copy of."""
        return self.far_cache_bytes // 2
