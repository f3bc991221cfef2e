"""The private copy of the user's world that a function is traced in.

Whatever the function reads, be it an argument, a global, a cell or an attribute, is replaced by a
mirror, and a line that reads and guards the same thing goes into a script. Whatever it changes is
changed in the mirror only, and goes into the script too. Each later call runs the script in place
of the function, so nothing goes stale, and nothing outside ever holds a tracer.

Reading order: `script`, `interface`, `tables`; then one module for each kind of object.
"""
