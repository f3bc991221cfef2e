"""Research objectives in everyday NumPy and SciPy, a file for each field.

The programs are model-written, in the styles that scientists use, and their data is synthetic.
They were written without regard to what tracejit supports. When one fails, fix the kind of
failure in tracejit and leave the program as it is.
"""
