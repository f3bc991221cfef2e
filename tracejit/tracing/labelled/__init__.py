"""Stand-ins for the objects of pandas and xarray, for masked arrays, and for arrays of text.

Neither library is imported here, and none of their code is traced. Work that no traced value
reaches is done by the real library, in the script. Where a traced value is involved, the library
still decides the labels and where each element goes, and the graph computes the numbers.

Reading order: `kinds` (the real objects, taken apart), `snapshots` and `data` (what the script
computes), `columns`, `stand_in`, `operations` (which way a call goes) and `positions`. The rules
are in `arithmetic`, `reductions`, `conversions` and `writes`; for pandas in `tables`, `reshaping`,
`rows`, `callbacks`, `groups` and `windows`; for xarray in `grids` and `dimensions`; and in
`masked`. `calls` is the way in, with `accessors` and `functions`.
"""
