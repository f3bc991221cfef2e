"""Plans each region for a CPU.

`tiling` calls on `accumulators`, `vectors`, `tile_size`, `packing`, `loops`, `unrolling` and
`prefetch`. `polling` and `hoist` follow it.
"""
