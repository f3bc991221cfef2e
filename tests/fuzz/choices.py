"""The source of every choice that makes a program: Hypothesis, or a plain seeded generator.

Both give `below(n)`, a whole number under `n`. Hypothesis shrinks each towards 0, which here means
"no", or the first option.
"""


class Choices:
    def __init__(self, below):
        self.below = below

    def chance(self, probability):
        return self.below(100) >= 100 - round(100 * probability)

    def pick(self, *options):
        return options[self.below(len(options))]

    def picks(self, options, count):
        return [self.pick(*options) for _ in range(count)]

    def between(self, least, most):
        return least + self.below(most - least + 1)

    def some_of(self, options):
        """Any number of them, in any order."""
        left = list(options)
        return [left.pop(self.below(len(left))) for _ in range(self.between(0, len(left)))]
