"""What each call must do again: `results` and stores after the graph, `draws` before it.

Reading order: `results`, `messages`, `repeats`, `draws`, `distributions`.
"""
