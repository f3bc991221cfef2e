"""The exceptions and warnings of tracejit's own."""


class TraceError(Exception):
    """The function does something that cannot be traced. Names the line, cause and remedy."""


class PerformanceWarning(UserWarning):
    """A function leaves compiled code or recompiles often. Names the line and the remedy."""
