"""Turns a graph into a `Program`: loops with every decision made, for an emitter to print.

Reading order: `target`, `expressions` and `program` hold the data, and `pipeline` lists the passes.

    lower      `expand`, `recipes`, `scope`, `lower`, `lower_control`: values become stages
    group      `fusion` (the rule, and why a stage is refused), `traffic`, `regions`, `recompute`
    plan       `tiling`, which calls on `accumulators`, `nests`, `vectors`, `tile_size`, `packing`,
               `loops`, `unrolling` and `prefetch`
    finish     `polling`, `hoist`, `memory`
"""
