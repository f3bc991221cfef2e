"""What the loops of a generated program work on. Each field lists alternatives, one to a line.

`x` has `N` floats, `m` is `N` by `N`, `k` has `N` indices that collide, and `start` has `N + 1`
rising offsets. `p` is a Python float, and `n` an int from 0 to `N`. The holes are

    <<a|b>>  one of these        $e  a number           $t  a test
    $i       any index           $o  a loop's counter, perhaps shifted, or else any index
    $I, $J   indices that are the same throughout a statement
    $r       a vector to read    $f  the head of a comprehension, with `$E` and `$T` inside it

A statement goes on over the lines that are indented under it, less one level.
"""

from typing import NamedTuple


class Theme(NamedTuple):
    """All of `setup` runs, and all `results` are returned. `variables` are those it rebinds."""

    name: str
    setup: str
    statements: str
    results: str
    numbers: str = ""
    vectors: str = ""
    iterables: str = ""
    variables: str = ""
    definitions: str = ""
    argument: str = ""  # a name and its value, which outlives the calls
    weight: int = 2


NUMBERS = Theme(
    "numbers",
    setup="""
        t = <<0|1.0|p|x[1]|x[1]>>
        c = <<0|0|n|k[0]>>
        flag = False
    """,
    statements="""
        s, t = t, s * 0.5 + $e
        t = $e
        t = t * 0.5 + $e
        t = <<max|min>>(t, $e)
        t *= <<0.9|np.cos($e)>>
        t = s
        s -= t * $e
        c += <<1|1|2|-1|$i>>
        c = <<$i|(c * 3 + $i) % 7|c // 2>>
        c += $t
        flag = <<not flag|True|$t|flag or $t>>
    """,
    numbers="t\nt\nc\nx[c % N]\n(t if flag else p)",
    results="t; c; flag",
    variables="t c flag",
    weight=3,
)
ELEMENTS = Theme(
    "elements",
    setup="""
        y = <<np.zeros(N)|x * 2|x.copy()|x|np.full(N, p)>>
        z = <<np.ones(N)|x[::-1].copy()|m[0]>>
    """,
    statements="""
        y[$o] = $e
        y[$o] = $e
        z[$o] = $e
        y[$o] <<+=|-=>> $e
        <<y|z>>[$i] <<=|+=|*=>> $e
        y[$o] = 0.5 * ($r[$o] + $r[$o])
        z[$o] = y[$o] * <<y|z|x>>[$o]
        y[$o] = y[$o] * <<p|0.5|x[$o]>> + $e
        y[$I] = <<max|min>>(y[$I], $e)
        y[$I], <<y|z>>[$J] = y[$J], y[$I]
    """,
    numbers="y[$o]\nz[$o]",
    vectors="y\nz",
    results="y; z",
    weight=6,
)
MATRIX = Theme(
    "matrix",
    setup="w = <<m.copy()|m|np.zeros((N, N))|m.T.copy()|m.T * 0.5|np.outer(x, x)>>",
    statements="""
        w[$o, $o] = $e
        w[$o, $o] <<=|+=|*=>> $e
        w[$i][$i] -= $e
        w[$I, $J] = 0.25 * (w[$I - 1, $J] + w[$I, $J - 1] + w[$o, $o]) + $e
        w[$I, $J] = min(w[$I - 1, $J], w[$I, $J - 1]) + m[$I, $J]
        w[$I, $J] -= 0.2 * w[$I, $o] * w[$o, $J]
        w[$I, $J], w[$J, $I] = w[$J, $I], w[$I, $J]
        <<w[$o]|w[:, $o]>> <<=|+=|-=>> $r * <<0.5|np.tanh($e)>>
        w[[$I, $J]] = w[[$J, $I]]
        w[$o, 1:] = w[$o, :-1]
    """,
    numbers="w[$o, $o]\nw[$o, $o]\nw[$i, $i]",
    vectors="w[$o]\nw[:, $o]",
    results="w",
    weight=4,
)
SCATTER = Theme(
    "scatter",
    setup="""
        bins = <<np.zeros(N)|x.copy()>>
        h = <<np.zeros(N, int)|k.copy()|np.arange(N)|k>>
    """,
    statements="""
        bins[k[$o]] <<+=|+=|=|*=|-=>> $e
        bins[k[$o] - 1] += $e
        bins[h[$o] % N] <<+=|=>> $e
        bins[int(abs(x[$o]) * 3) % N] += $e
        bins[math.floor(x[$o]) % N] += $e
        bins[k[$I]] = max(bins[k[$I]], $e)
        bins[<<k[:3]|[$i, $i]>>] += $e
        np.add.at(bins, k, $r * 0.1)
        h[$o] = $i % N
        h[k[$I]] = (h[k[$I]] + 1) % N
        h[$I], h[$J] = h[$J], h[$I]
    """,
    numbers="bins[k[$o]]\nbins[$o]\nx[h[$o]]",
    vectors="bins\nx[h]",
    results="bins; h",
    weight=3,
)
SLICES = Theme(
    "slices",
    setup="""
        q = <<x.copy()|np.ones(N)|x>>
        low = <<m * 0.3|np.eye(N)>>
        rest = x
    """,
    statements="""
        q[$I] = $e - low[$I, :$I] @ q[:$I]
        q[$I] -= 0.2 * np.dot(low[$I + 1:, $I], q[$I + 1:])
        q[$I + 1:] -= low[$I + 1:, $I] * <<q[$I]|0.5>>
        q[<<:$i|$i:|$i:$i|$i::2|$i::-1>>] <<=|+=>> $e
        q[$I:$J] = $r[$I:$J] * 0.5
        q[:$I] = q[:$I][::-1]
        q[1:$I % N + 1] <<=|+=>> q[:$I % N]
        q[start[$I]:start[$I + 1]] *= np.cos($e)
        low[$I + 1:, $J:] -= 0.1 * np.outer(low[$I + 1:, $J], low[$I, $J:])
        low[$I, :$J] = np.tanh($r[:$J] + $e)
        q[:$I] += 0.1 * (low[:$I, :$J] @ x[:$J])
        q[:$I] = np.cumsum(x[:$I])
        rest = rest[<<1:|:-1|::2>>]
        rest = rest[1:] - 0.5 * rest[:-1]
        part = $r[$i:$i]
            s += <<np.sum(part * part)|len(part)|(part.max() if len(part) else 0.0)>>
    """,
    numbers="""
        $r[<<:$i|$i:|$i:$i|$i::2|:$i:-1>>].sum()
        np.sum(np.exp(-abs(x[$I] - $r[:$I])))
        $r[start[$I]:start[$I + 1]].sum()
        $r[:$I % N + 1].<<max|min|mean|prod|argmax|var>>()
        $r[$I:$I + 3].sum()
        $r[:$I] @ $r[:$I][::-1]
        $r[$I % N:][<<0|-1>>]
        np.sum($r[:$I][k[:$I] > 2])
        low[:$i, $i:].sum()
        rest.sum()
        q[$o]
    """,
    vectors="q",
    results="q; low; rest.sum()",
    variables="rest",
    weight=4,
)
SWAPS = Theme(
    "swaps",
    setup="""
        u = <<x.copy()|x * p|x>>
        v = <<np.zeros(N)|u.copy()|u.copy()|u>>
        old = <<u.copy()|u>>
    """,
    statements="""
        v[1:-1] = u[1:-1] + 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]) * <<p|u[1:-1]>>
            u, v = v, u
        for cell in range(1, N - 1):
                v[cell] = 0.5 * (u[cell - 1] + u[cell + 1]) * np.cos(<<u|v|old>>[cell])
            <<u, v = v, u|u[:] = v|u = v.copy()|old, u, v = u, v, old>>
        u[1:] <<=|+=|-=>> 0.5 * u[:-1]
        u = <<0.5 * (np.roll(u, 1) + v)|np.tanh(u * $e)|u * 0.5 + $r>>
        old, u = u, 0.5 * u - 0.3 * old * v
        u, v = v, u
        old = <<u|u.copy()|v>>
        <<u|v>>[$o] <<=|+=>> $e
        u *= np.cos($e)
    """,
    numbers="u[$o]\nv[$o]\nold[$o]",
    vectors="u\nv",
    results="u; <<v|v|v[0]>>; <<old|old[0]>>",
    variables="u v old",
    weight=3,
)
VIEWS = Theme(
    "views",
    setup="""
        base = <<m.copy()|m>>
        row, column = base[<<0|1>>], base[:, <<1|-1>>]
        other = <<row|row[::-1]|base.T[0]|base.reshape(-1)[2:N + 2]|base.reshape(-1)[::N + 1]>>
    """,
    statements="""
        <<row|column|other>>[$o] <<=|+=>> $e
        <<row|column|other>>[$o] <<=|+=>> $e
        <<base|base.T>>[$o, $o] = $e
        base.reshape(-1)[$I % N * N + $J % N] += $e
        line = <<base[$o]|base[:, $o]>>
            line[$o] = $e
            s += <<line|row>>[$o]
        line = base[$o]
            base[$o, $o] *= 0.5
            line += 0.1 * other
        row = <<base[$o]|row[::-1]|other>>
        other[:] = column * 0.5
    """,
    numbers="row[$o]\ncolumn[$o]\nother[$o]\nbase[$o, $o]",
    vectors="row\ncolumn\nother",
    results="base; <<row|row[0]>>",
    variables="row",
)
FIXED_LISTS = Theme(
    "fixed lists",
    setup="""
        cells = <<[0.0] * N|[0] * N|list(x)|x.tolist()|[a * 2 for a in x]>>
        pair = [p, <<0|x[0]>>]
        named = {"a": 0.0, "b": x.copy()}
        table = [[0.0] * N for _ in range(2)]
    """,
    statements="""
        cells[$o] <<=|+=>> $e
        cells[$i] = $e
        cells[$I], cells[$J] = cells[$J], cells[$I]
        pair[<<0|1|$i % 2>>] <<=|+=>> $e
        pair = [pair[1], $e]
        pair[:] = pair[::-1]
        named["a"] += $e
        named["b"][$o] = $e
        table[<<0|1>>][$o] = $e
    """,
    numbers='cells[$o]\ncells[$i]\npair[<<0|1>>]\nnamed["a"]\nnamed["b"][$o]\ntable[0][$o]',
    iterables="cells",
    results='cells; pair; named["a"]; named["b"]; table[0]',
    variables="pair",
)
GROWN_LISTS = Theme(
    "grown lists",
    setup="""
        path = <<[x[0]]|[p, 1.0]|[0]>>
        stack = []
    """,
    statements="""
        path.append(<<$e|path[-1] * 0.5 + $e>>)
        path.append($e)
        stack.append(<<$e|$e|$i>>)
        path.extend([$e, $e])
        stack += [$e]
        path[<<-1|0|$i % len(path)>>] = $e
        if <<stack|len(stack) != 0|stack and stack[-1] < $e>>:
                s += stack.pop()
        while stack and stack[-1] < x[$I]:
                s += stack.pop()
            stack.append(x[$I])
        if len(path) > 2:
                path.pop()
    """,
    numbers="path[-1]\npath[$i % len(path)]\nlen(<<path|stack>>)\npath[0]\n<<sum|max>>(path)",
    iterables="path\nstack",
    results="<<path|np.array(path)|path[-1]>>; <<stack|len(stack)>>",
    variables="stack",
    weight=3,
)
HISTORIES = Theme(
    "histories",
    setup="""
        now = x * 0.5
        frames = [<<now|now.copy()>>]
        events = []
    """,
    statements="""
        now = np.tanh(now + $e)
            frames.append(now)
        frames.append(frames[-1] * 0.5 + $r)
        frames.append(<<now.copy()|now.copy()|now|$r>>)
        now[$o] += $e
        frames[-1][$o] = $e
        now = frames[$i % len(frames)] * 0.5
        events.append(($i, $e))
    """,
    numbers="frames[-1][$o]\nnow[$o]\n(events[-1][1] if events else 0.0)",
    vectors="now\nframes[-1]",
    # An array that comes out of such a list is one of its own, so each is copied in Python too.
    results="now; <<np.stack(frames)|np.array(frames)|frames[-1] * 1|[a * 1 for a in frames]>>;"
    " events",
    variables="now",
)
ATTRIBUTES = Theme(
    "attributes",
    definitions="""
        class Model:
            def __init__(self):
                self.level, self.calls, self.log = <<0|0.5|np.float64(1)>>, 0, []
                self.field, self.spare = np.linspace(0, 1, SIZE), np.zeros(SIZE)
            @property
            def double(self):
                return 2 * self.level
            def step(self, push):
                self.calls += 1
                self.level = 0.5 * self.level + push
                return self.level
            def sweep(self, count, push):
                for cell in range(1, count):
                    self.field[cell] = 0.5 * self.field[cell - 1] + push
            def flip(self):
                self.field, self.spare = self.spare, self.field
    """,
    argument="given = Model()",
    setup="model = <<given|given|Model()>>",
    statements="""
        model.level <<=|+=>> $e
        model.calls += 1
        model.step($e)
        s += model.step($e)
        model.sweep(<<N|n|$i>>, $e)
        model.<<field|spare>>[$o] <<=|+=>> $e
        model.field = model.field * 0.5 + $r
        model.flip()
        model.log.append($e)
        model.last = $e
    """,
    numbers="model.level\nmodel.double\nmodel.calls\nmodel.field[$o]",
    vectors="model.field",
    results="model.level; model.field; model.spare",
    weight=3,
)
HELPERS = Theme(
    "helpers",
    definitions="""
        def dot(a, b, count):
            total = 0
            for cell in range(count):
                total += a[cell] * b[cell]
            return total
        def find(a, level):
            for cell, value in enumerate(a):
                if value > level:
                    return cell
            return -1
        def root(a):
            guess = 1.0 + a
            while abs(guess * guess - a) > 1e-3:
                guess = 0.5 * (guess + a / guess)
            return guess
        def insert(a, place):
            while place > 0 and a[place - 1] > a[place]:
                a[place - 1], a[place] = a[place], a[place - 1]
                place = place - 1
    """,
    setup="kept = x.copy()",
    statements="insert(kept, $i)\nkept[$o] <<=|+=>> $e\nkept[find($r, $e)] *= 0.5",
    numbers="dot($r, $r, <<$i|n|3>>)\nfind($r, $e)\nroot(1 + abs(x[$o]))\nkept[$o]",
    vectors="kept",
    results="kept",
)
DRAWS = Theme(
    "draws",
    argument="shared = np.random.default_rng(1)",
    setup="""
        rng = <<shared|shared|np.random.default_rng(2)>>
        walk = x.copy()
    """,
    statements="""
        walk[<<$o|rng.integers(N)>>] += $e
        walk += 0.1 * rng.<<normal(size=N)|random(N)|standard_normal()>>
        s += rng.normal($e, 0.5)
        if rng.random() < 0.5:
                s += $e
    """,
    numbers="rng.<<normal()|random()|uniform(-1, 1)|integers(5)|exponential(2.0)>>\nwalk[$o]",
    vectors="walk",
    variables="walk",
    results="walk; rng.random()",
)
COMPREHENSIONS = Theme(
    "comprehensions",
    setup="made = np.array([x[a] * p for a in range(N)])",
    statements="""
        s += sum($E $f<<| if $T>>)
        s += <<max|min>>([0.0, *[$E $f]])
        s += np.sum([$E $f])
        s += len([0 $f if $T])
        made = np.array([np.tanh(made[a - 1] + $e) for a in range(N)])
        made[$o] = sum(a * b for a, b in zip($r, $r))
        s += sum(m[a, b] * $e for a in range(3) for b in range(a, n))
        s += <<any|all>>($T $f)
    """,
    numbers="sum($E $f)\nmax(($E $f), default=p)\nmade[$o]",
    vectors="made",
    results="made; <<s|[$E $f]>>",
    variables="made",
)
ERRORS = Theme(
    "errors",
    setup="",
    statements="""
        x[$o] += $e
        m[$o, $o] = $e
        if $e > 1.5:
                raise ValueError("bad")
        assert $e < 2
        try:
                s += <<math.log(x[$o])|x[$o + 3]|1 / (int($i) - 2)>>
            except (ValueError, IndexError, ZeroDivisionError):
                s -= 1
    """,
    numbers="""
        x[$o + <<1|2|n>>]
        x[k[$o] + 1]
        m[$o, $o * 2]
        p / (int($i) - <<4|n>>)
        math.sqrt($e + 1.5)
        x[$i:].max()
    """,
    results="",
)
NARROW = Theme(
    "narrow types",
    setup="""
        single, small = x.astype(np.float32), k.astype(<<np.int8|np.uint8|np.int32>>)
        tally, marks = np.float32(0), np.zeros(N, bool)
    """,
    statements="""
        tally = tally * 0.5 + single[$o]
        single[$o] <<=|+=>> <<$e|single[$o] * 0.3|tally>>
        small[$o] <<+=|*=|-=>> <<small[$o]|100>>
        marks[$i] = <<$t|True|not marks[$i]>>
    """,
    numbers="x[small[$o] % N]\nsmall[$o] / 64\n(p if marks[$o] else x[$o])",
    results="single; small; tally; marks",
    variables="tally",
    weight=1,
)

THEMES = [x for x in list(globals().values()) if isinstance(x, Theme)]
