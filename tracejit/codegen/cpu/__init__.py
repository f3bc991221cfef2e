"""The CPU emitter: a scheduled program as LLVM assembly in explicit vectors.

Reading order: `steps` prints the program, `outlined` a region, `nest` its loops, and `values` the
expressions in them, with `memory`, `lanes` and `scalars`. `assembly` and `function` hold the text.
The same program gives the same text in every process, since the text is the disk cache's key.
"""
