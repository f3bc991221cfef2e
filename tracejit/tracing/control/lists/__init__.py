"""Lists that a loop grows, or indexes by its counter, kept as arrays so that it is traced once.

    path = [start]
    for _ in range(steps):
        path.append(step(path[-1]))

The first trace finds that the list is changed so, and notes the line that made it. In the next,
that line gives a `TracedList`. Its items are the rows of a buffer, and its length is a variable, so
loops and branches carry both as they do any other. A list that cannot be held so is a real one
again, and its loop is unrolled.

Reading order: `stand_in`, `rows`, then `stacking` for the NumPy functions that take such a list.
"""
