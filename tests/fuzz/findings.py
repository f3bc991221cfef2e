"""What a check raises when tracejit and plain Python disagree."""


class Difference(AssertionError):
    """`labels` are the back ends on which it can be seen again. `symptom` is the sort of
    disagreement, which stays the same while the program is cut down."""

    def __init__(self, message, labels=(), symptom=""):
        super().__init__(message)
        self.labels, self.symptom = labels, symptom
