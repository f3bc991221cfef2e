"""What each call must do again: `results` and stores after the graph, `draws` before it.

Reading order: `results`, `arrays`, `writes`, `commits`, `counters`, `messages`, `repeats`,
`draws`, `draw_log`, `distributions`.
"""
