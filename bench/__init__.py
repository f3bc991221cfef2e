"""The benchmark suite: `python -m bench` and `python -m bench.studies`.

Reading order: workloads/ and systems/ say what is timed; worker.py times it in a process of its
own; rounds.py drives the workers; results.py checks and combines their samples; tables.py and
chart.py present them. docs/performance.md describes the method.
"""
