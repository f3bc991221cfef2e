"""Devices that bring out every choice of the planner in small cases."""

from tracejit.schedule.gpu.target import GpuTarget


def small_target(seed):
    """Low thresholds put grids, spills, compensation, libraries and host loops in small cases."""
    if seed % 7 == 0:
        return GpuTarget()
    shared = (256, 4096, 32768)[seed % 3]
    return GpuTarget(
        threads=(1, 2, 5)[seed // 3 % 3],
        resident_blocks=1,
        block_threads=(32, 64, 128)[seed // 2 % 3],
        lone_block_threads=(32, 128)[seed // 5 % 2],
        tiled_elements=40,
        tile_elements=(64, 1024)[seed // 4 % 2],
        tile_shared_bytes=shared // 2,
        shared_bytes=shared,
        held_words=(4, 48)[seed // 8 % 2],
        plain_additions=4,
        block_cost=300,
        looped_cost=(300, 1_000_000)[seed // 6 % 2],
        kernel_buffers=(6, 400)[seed % 11 > 2],
        library_product_side=3,
        product_terms=(500, 1 << 20)[seed % 5 > 1],
        serial_writes=(8, 256)[seed % 13 > 6],
        early_check_elements=(1, 1 << 16)[seed % 19 > 12],
        scan_chunk=(7, 1024)[seed % 17 > 8],
    )
