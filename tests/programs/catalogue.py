"""The table of programs.

A program is a function that returns `(objective, arguments)`. `objective(*arguments)` is a float64
scalar that is smooth in the first argument near that point, and changes no argument.
"""

PROGRAMS = {}


def program(build):
    PROGRAMS[build.__name__] = build
    return build
