"""The pieces of Python that programs with objects are made of. To fuzz another, add an entry.

No two features define the same name. Their text may use the program's own variables: the arguments
`x` (floats), `m` (a row of two for each), `p` (a Python float) and `n` (a Python int), the loop's
`i` and `v`, and the running `total`. These holes are filled at random:

    $v  a number    $t  a test    $k  0 or 1    $s  a string or None    <<a|b>>  one of these
    $outer  `nonlocal` or `global`, whichever reaches the feature's variables

Only exact arithmetic is used, and no sum of an array has more than two terms, so rounding never
decides a branch.
"""

from dataclasses import dataclass

PLACES = ("local", "local", "captured", "argument", "global")
LOCAL = ("local",)


@dataclass(frozen=True)
class Feature:
    """Each text from `statements` on lists alternatives, one for each line that is not indented."""

    name: str
    setup: str
    classes: str = ""
    parameters: str = ""  # that `Script.data` fills
    variables: str = ""  # the names that statements assign to
    places: tuple = PLACES  # where the setup may stand
    statements: str = ""
    calls: str = ""  # expressions with an effect
    numbers: str = ""
    tests: str = ""
    results: str = ""
    iterables: str = ""  # over floats
    contexts: str = ""


_OBJECTS = (
    Feature(
        "attributes",
        classes="""
            class Box:
                made = 0
                def __init__(self, value):
                    self.value, self.hits, self.tag = value, 0, None
                def put(self, value):
                    self.value = value
                    self.hits += 1
                    return self
                @classmethod
                def note(cls):
                    cls.made += 1
        """,
        setup="""
            box = Box(<<np.float64(1)|np.float64(1)|0.5>>)
            twin = <<box|Box(np.float64(2))>>
        """,
        variables="twin",
        statements="""
            <<box|twin>>.value <<=|+=|-=>> $v
            <<box|twin>>.hits += 1
            <<box|twin>>.tag = $s
            box.<<extra|made>> = $v
            box.value, twin.value = twin.value, box.value
            twin = <<box|Box($v)|copy.copy(box)|copy.deepcopy(twin)>>
            <<vars(box)|box.__dict__>>["hits"] += 1
            Box.made += 1
        """,
        calls="""
            <<box|twin>>.put($v).hits
            <<setattr|object.__setattr__>>(box, "value", $v)
            vars(box).pop("extra", 0)
            box.note()
        """,
        numbers="""
            <<box|twin>>.<<value|value|hits|made>>
            getattr(box, "extra", 0.5)
        """,
        tests="""
            twin is box
            box.tag is None
            hasattr(box, "extra")
        """,
        results="""
            <<box|twin|(box, twin)>>
            box.tag
        """,
    ),
    Feature(
        "inheritance",
        classes="""
            class Mean:
                def __init__(self):
                    self.count, self.sum = 0, np.float64(0)
                def add(self, value):
                    self.count += 1
                    self.sum += value
                    return self.count
            class Gated(Mean):
                def add(self, value):
                    if <<value > 0|value < 0>>:
                        <<super().add(|super().add(|super(Gated, self).add(|Mean.add(self, >>value)
                    return self.count
            class Doubled(Mean):
                def add(self, value):
                    return super().add(2 * value) if value < 1 else 0
            class Both(Gated, Doubled):
                def __call__(self, value):
                    return super().add(value)
        """,
        setup="""
            mean = <<Gated|Doubled|Both>>()
            bound = mean.add
        """,
        calls="""
            <<mean.add|mean.add|bound>>($v)
            <<Mean|type(mean)>>.add(mean, $v)
            super(type(mean), mean).add($v)
            (mean if callable(mean) else bound)($v)
        """,
        numbers="mean.<<count|sum>>",
        results="""
            mean
            mean.sum / mean.count
        """,
    ),
    Feature(
        "properties",
        classes="""
            class Logged:
                def __get__(self, owner, kind):
                    owner.reads += 1
                    return owner._level
                def __set__(self, owner, value):
                    owner._level = -value
            class Tank:
                logged = Logged()
                def __init__(self):
                    self._level, self.reads = np.float64(0), 0
                @property
                def level(self):
                    self.reads += 1
                    return self._level
                @level.setter
                def level(self, value):
                    self._level = <<value|max(value, self._level)|value if value > 0 else -value>>
                @functools.cached_property
                def first(self):
                    return self._level + 1
        """,
        setup="tank = Tank()",
        statements="""
            tank.<<level|level|logged|_level>> <<=|+=>> $v
            vars(tank).pop("first", None)
        """,
        numbers="tank.<<level|logged|first|reads|_level>>",
        results="tank",
    ),
    Feature(
        "slots",
        classes="""
            class Point:
                __slots__ = ("a", "b", "late")
                def __init__(self):
                    self.a, self.b = np.float64(0), 1
            class Tagged(Point):
                __slots__ = ("__seen", <<"spare"|"__dict__">>)
                def __init__(self):
                    super().__init__()
                    self.__seen = 0
                def see(self):
                    self.__seen += 1
                    return self.__seen
        """,
        setup="point = Tagged()",
        statements="""
            point.<<a|a|late|spare>> = $v
            point.a += $v
            point.b += 1
            if hasattr(point, "late"):
                del point.late
        """,
        calls="point.see()",
        numbers="""
            point.<<a|b>>
            getattr(point, "<<late|spare>>", 2.0)
        """,
        results="point",
    ),
    Feature(
        "operators",
        classes="""
            class Meter:
                def __init__(self, amount):
                    self.amount, self.asked = amount, 0
                def __iadd__(self, value):
                    self.amount += value
                    return self
                def __add__(self, value):
                    return Meter(self.amount + value)
                def __bool__(self):
                    self.asked += 1
                    return bool(self.amount > 0)
                def __lt__(self, other):
                    return self.amount < other.amount
                def __getitem__(self, key):
                    self.asked += 1
                    return self.amount * key
                def __setitem__(self, key, value):
                    self.amount = value + key
        """,
        setup="meter = origin = Meter(np.float64(0))",
        variables="meter",
        statements="""
            meter += $v
            meter = meter + $v
            meter[$k] = $v
            meter = <<max|min>>(meter, <<origin|Meter(v)>>)
            meter = meter <<or|and>> origin
        """,
        numbers="<<meter|origin>><<.amount|.asked|[2]>>",
        tests="""
            <<meter|not meter|meter is origin|meter < origin>>
        """,
        results="<<meter|origin|(meter, origin)>>",
    ),
    Feature(
        "records",
        classes="""
            @dataclasses.dataclass<<|(slots=True)>>
            class Record:
                score: float
                index: int = -1
            Pair = collections.namedtuple("Pair", "low high")
            Side = enum.Enum("Side", "LEFT RIGHT")
        """,
        setup="""
            record = kept = Record(np.float64(0))
            pair = Pair(np.float64(0), np.float64(1))
            side = Side.LEFT
        """,
        variables="record pair side",
        statements="""
            record = <<Record(v, i)|dataclasses.replace(record, score=v)|kept>>
            record.score += $v
            pair = <<Pair(v, pair.low)|pair._replace(high=v)|Pair(*sorted([v, pair.low]))>>
            side = Side.<<LEFT|RIGHT|RIGHT>>
        """,
        numbers="<<record.score|record.index|kept.score|pair.low|pair[1]|side.value>>",
        tests="<<record is kept|record == kept|side is Side.LEFT|pair < (v, v)>>",
        results="<<record|(record, kept)|pair|side>>",
    ),
)

_FUNCTIONS = (
    Feature(
        "closures",
        setup="""
            ticks = 0
            level = <<np.float64(0)|0.0>>
            def tick(step):
                $outer ticks, level
                ticks += 1
                level <<=|+=>> step
                return ticks
            def counter():
                seen = 0
                def advance():
                    nonlocal seen
                    seen += 1
                    return seen
                return advance
            advance = counter()
            def remember(value, store=[0.5]):
                store[0], value = value, store[0]
                return value
        """,
        variables="ticks level",
        statements="""
            ticks += 1
            level <<=|+=>> $v
        """,
        calls="""
            <<tick|remember>>($v)
            advance()
            (ticks := ticks + 1)
        """,
        numbers="<<ticks|level|(lambda: level)()|advance()>>",
        results="<<ticks|level|advance()>>",
    ),
    Feature(
        "labels",
        setup="""
            mode = $s
            def switch(value):
                $outer mode
                if value > 0:
                    mode = <<$s|$s|1|value>>
                else:
                    mode = $s
        """,
        variables="mode",
        statements="""
            mode = $s
            mode = <<$s|$v|(i, v)>>
            mode = $s if $t else $s
        """,
        calls="switch($v)",
        tests="""
            mode is None
            isinstance(mode, str)
            str(mode) == "up"
        """,
        results="<<mode|total>>",
    ),
    Feature(
        "unbound names",
        setup="late = 0.5\ndel late",
        places=LOCAL,
        variables="late",
        statements="""
            late = $v
            late = $v; del late
            try:
                total += late
            except NameError:
                total -= 1
        """,
        results="<<late|total>>",
    ),
    Feature(
        "caches",
        setup="""
            day = 0
            @functools.<<cache|lru_cache(maxsize=1)>>
            def today(offset=0):
                return day + offset
            @functools.cache
            def shelf(key):
                return [key]
        """,
        places=("local", "local", "local", "captured"),
        variables="day",
        statements="""
            day += 1
            day = i
            day = i; total += today()
            shelf($k)[0] += 1
        """,
        calls="<<today()|today($k)|today(i)|today.cache_clear()>>",
        numbers="<<today()|today($k)|shelf($k)[0]>>",
        results="<<today()|shelf(0)|day>>",
    ),
    Feature(
        "partials",
        setup="""
            cell = [np.float64(0), 0]
            def deposit(into, value):
                into[0] += value
                into[1] += 1
                return into[1]
            pay = functools.partial(deposit, cell)
            pay_one = functools.partial(deposit, into=[0.5, 0], value=1.0)
            assign = <<functools.partial(operator.setitem, cell)|cell.__setitem__>>
            action = pay
        """,
        variables="action",
        statements="action = <<pay|abs|lambda value: value + i>>",
        calls="""
            <<pay|action>>($v)
            pay_one()
            assign(0, $v)
            operator.methodcaller("__setitem__", 0, $v)(cell)
            len(list(map(pay, x[:2])))
        """,
        numbers="<<cell[$k]|pay_one()|action(v)>>",
        results="cell",
    ),
    Feature(
        "inner jit",
        setup="""
            hits = <<[0]|[0]|{0: 0}|np.zeros(1)>>
            last = np.float64(0)
            @tj.jit
            def hit():
                hits[0] += 1
            @tj.jit
            def keep(value):
                $outer last
                if value > last:
                    last = value
                return last
            @tj.jit
            def raise_first(into, value):
                into[0] = into[0] + 1 if value > 0 else into[0]
                return into
        """,
        calls="""
            hit()
            keep($v)
            raise_first(<<hits|m[i]>>, $v)[0]
        """,
        numbers="<<hits[0]|last>>",
        tests="raise_first(hits, v) is hits",
        results="<<hits|last>>",
    ),
)

_IDENTITIES = (
    Feature(
        "identity of arrays",
        setup="""
            start = held = <<m[0]|np.ones(2)>>
            def clip(g):
                return g / 2 if <<g[0]|np.sum(g * g)>> > 1 else g
        """,
        places=LOCAL,
        variables="held",
        statements="""
            held = <<clip(held)|clip(m[i])|start|held + v|held.copy()|held[:]|np.asarray(held)>>
            held = start if $t else held * 2
            g = m[i]; total += clip(g) is <<|not >>g
        """,
        numbers="<<held[$k]|(held is start)|len({id(held), id(start)})>>",
        tests="""
            <<held|clip(held)|clip(start)>> is <<|not >>start
            <<id(held) == id(start)|operator.is_(held, start)|np.shares_memory(held, start)>>
        """,
        results="<<held|held is start|(held, start)>>",
    ),
    Feature(
        "identity of scalars",
        setup="""
            one, other = x[0], x[1]
            top = one
        """,
        places=LOCAL,
        variables="top",
        statements="""
            top = <<max|min>>(<<top, v|v, top|one, other|[top, v, other]|top, v, key=abs>>)
            top = <<v|one|other|top + 0>>
            top = v if $t else top
        """,
        numbers="<<top|(top is one)|[one, other].count(top)>>",
        tests="""
            top is <<|not >><<one|other|v>>
            <<max|min>>(<<one|v>>, other) is other
            id(top) == id(one)
        """,
        results="<<top|top is one>>",
    ),
    Feature(
        "identity of arguments",
        setup="seen = x",
        parameters="y",
        places=LOCAL,
        variables="seen",
        statements="seen = <<y|x|x[:]|y + 0>>",
        numbers="<<(y is x)|(seen is y)|(seen is x)>>",
        tests="<<y is x|seen is not x|id(seen) == id(y)>>",
        results="<<y is x|seen is y>>",
    ),
    Feature(
        "picked rows",
        setup="best = <<m[0]|m[0]|m[-1]|m[:2, 0]|m[0].copy()>>",
        places=LOCAL,
        variables="best",
        statements="""
            best = m[i]
            best = <<m[i, ::-1]|best[::-1]|m[i] * 2|m[int(v > 0)]>>
            best = m[i] if <<$t|m[i, 0] < best[0]>> else best
            best = <<max|min>>(<<best, m[i]|m>>, key=lambda r: r[0])
            <<best|best[$k]|m[i]|m[0, 0]>> += $v
        """,
        numbers="<<best[$k]|np.sum(best)|m[0, $k]>>",
        tests="np.sum(m[i]) < np.sum(best)",
        results="<<best|best|best[:1]|(best, best)>>",
    ),
    Feature(
        "views",
        setup="""
            grid = np.arange(6.0).reshape(3, 2)
            window = <<grid[0]|grid[1:, 0]|grid.T[1, :2]|grid.ravel()[1:3]>>
            front, back = np.zeros(2), np.ones(2)
        """,
        variables="window front back",
        statements="""
            <<window|window[$k]|grid[$k]|grid[:, $k]|grid.T[$k, i % 3]|front|back[$k]>> += $v
            <<window|front|grid[$k]>>[<<:|...|::-1>>] = <<$v|m[i]|back>>
            window = <<grid[i % 3]|grid[2]|window[::-1]|front|window + 1>>
            front, back = back, front
            grid[grid > $v] -= 1
            np.add(<<window|back>>, $v, out=<<window|front>>)
        """,
        calls="<<window.fill($v)|window.sort()|np.copyto(front, m[i])|np.add.at(back, [0, 0], v)>>",
        numbers="<<window[$k]|grid[$k, $k]|front[$k]|np.sum(back)>>",
        results="<<window|grid|(grid, window)|grid[1]|front|(front, back)>>",
    ),
)

_CONTAINERS = (
    Feature(
        "lists",
        setup="""
            items = [np.float64(1), np.float64(2)]
            nest = [items, <<items|items[:]>>]
            chosen = nest[1]
        """,
        variables="chosen",
        statements="""
            <<items|chosen|nest[$k]>>[<<$k|-1|i % 2|int(v > 0)>>] <<=|+=>> $v
            items[0], items[1] = items[1], items[0]
            items[:] = [items[-1], $v]
            chosen = <<items|nest[1]|[v, v]|list(chosen)|nest[int(v > 0)]>>
            chosen += [$v]
            nest[$k] = <<chosen|[v, v]>>
            items.append($v); del items[0]
        """,
        calls="""
            <<items|chosen|nest>>.reverse()
            items.<<append($v)|sort()|insert(0, items.pop())>>
            heapq.<<heappushpop|heapreplace>>(items, $v)
        """,
        numbers="<<items[$k]|chosen[-1]|nest[$k][0]|len(items)|max(items)|items[int(v > 0)]>>",
        tests="<<chosen is items|nest[0] is nest[1]|v in items|chosen == items>>",
        results="<<items|nest|chosen|(chosen, nest)>>",
    ),
    Feature(
        "dicts",
        setup="""
            table = <<dict|dict|collections.OrderedDict>>(a=np.float64(0), b=np.float64(1))
            keys, values = table.keys(), table.values()
            proxy = <<types.MappingProxyType|collections.ChainMap>>(table)
        """,
        statements="""
            table["<<a|b>>"] <<=|+=>> $v
            table[<<"c"|i % 2|"a" if v > 0 else "b"|bool(v > 0)>>] = $v
            table["a"] = table.pop("a")
        """,
        calls="""
            table.<<update(a=$v)|setdefault("c", $v)|pop("c", 0)>>
        """,
        numbers="""
            <<table|proxy>>["<<a|b>>"]
            <<table.get("c", 0.5)|len(keys)|next(iter(values))|max(values)>>
        """,
        tests="""
            <<"c" in keys|next(iter(table)) == "a"|max(table, key=table.get) == "a">>
        """,
        results="<<table|list(keys)|list(values)>>",
    ),
    Feature(
        "hidden members",
        setup="""
            def members():
                a, b = types.SimpleNamespace(n=0), types.SimpleNamespace(n=<<0|np.float64(0)>>)
                return <<{1: a, 2: b}.values()|collections.deque([a, b])|(a, b, a)|[a, b]>>
            nodes = members()
            entries = <<{"k": [0]}.items()|types.MappingProxyType({"k": [0]}).items()>>
        """,
        places=(*LOCAL * 4, "captured"),  # a dict's view from outside the call is refused
        statements="""
            for node in nodes:
                node.n += <<1|$v>>
            next(iter(nodes)).n += 1
            <<max|min>>(nodes, key=lambda node: node.n).n += 1
            for _, entry in entries:
                entry[0] += 1
        """,
        numbers="<<sum(node.n for node in nodes)|next(iter(nodes)).n|dict(entries)['k'][0]>>",
        results="<<list(nodes)|dict(entries)>>",
    ),
    Feature(
        "collections",
        setup="""
            marks = {0}
            queue = collections.deque([np.float64(0), np.float64(1)]<<|, maxlen=2>>)
            bins = collections.<<defaultdict(int)|defaultdict(float)|Counter()>>
            flags = <<bytearray(2)|array.array("i", [0, 0])|collections.UserList([0, 0])>>
        """,
        statements="""
            bins[<<$k|i % 2|"k"|int(v > 0)>>] += <<1|$v>>
            queue[$k] <<=|+=>> $v
            flags[$k] += 1
        """,
        calls="""
            marks.<<add(i)|discard(i)|symmetric_difference_update({0, 1})>>
            queue.<<append($v)|appendleft($v)|rotate()|reverse()|append(queue.popleft() + v)>>
            bins[i]
        """,
        numbers="<<len(marks)|min(marks, default=7)|queue[$k]|bins[$k]|len(bins)|flags[$k]>>",
        tests="<<i in marks|$k in bins>>",
        results="<<marks|queue|bins|list(flags)|(marks, queue, bins)>>",
    ),
    Feature(
        "namespaces",
        setup="""
            tail = types.SimpleNamespace(weight=np.float64(1), link=None, data=np.zeros(2))
            head = types.SimpleNamespace(weight=np.float64(0), link=tail, data=tail.data<<|[::-1]>>)
            index = {"head": head, "all": [head, tail], "fields": vars(tail)}
            cursor = head
        """,
        variables="cursor",
        statements="""
            <<head|tail|cursor|index["head"]|index["all"][$k]>>.weight <<=|+=>> $v
            index["fields"]["weight"] = $v
            <<head|cursor>>.data<<|[$k]>> += $v
            <<head|tail>>.data = <<m[i]|head.data + v|tail.data>>
            <<cursor|index["head"]>> = <<tail|head|cursor.link or head>>
            <<head|tail>>.link = <<None|head|cursor>>
        """,
        numbers="<<head|tail|cursor>>.<<weight|data[$k]>>",
        tests="<<cursor is head|cursor.link is None|head.data is tail.data>>",
        results="<<head|cursor|index|tail.data>>",
    ),
)

_PROTOCOLS = (
    Feature(
        "generators",
        setup="""
            phase = types.SimpleNamespace(scale=1.0, given=0)
            def warm(source):
                phase.scale = 0.5
                try:
                    <<yield from source|for item in source: phase.given += 1; yield item>>
                finally:
                    phase.scale = 2.0
            def positive(source):
                for item in source:
                    if item > 0:
                        phase.given += 1
                        <<yield item|yield item|return>>
                yield source[0]
        """,
        statements="""
            for j, u in enumerate(<<warm|warm|positive>>(x)):
                if <<j == 2|u > v>>:
                    break
        """,
        calls="""
            next(<<warm|positive>>(x))
            <<any|all>>(u > v for u in warm(x))
        """,
        numbers="phase.<<scale|scale|given>>",
        results="phase",
        iterables="<<warm(x)|warm(x)|positive(x)|(u * phase.scale for u in x)>>",
    ),
    Feature(
        "coroutines",
        setup="""
            closed = [0]
            def running():
                amount = np.float64(0)
                try:
                    for _ in range(99):
                        try:
                            sent = yield amount
                        except KeyError:
                            sent = -amount
                        if sent is not None and sent > -1:
                            amount = amount + sent
                finally:
                    closed[0] += 1
            adder = running()
            next(adder)
        """,
        places=LOCAL,
        calls="adder.<<send($v)|send($v)|send($v)|throw(KeyError())|close()>>",
        numbers="<<next(adder, 0.5)|closed[0]>>",
        results="<<next(adder, None)|closed[0]|closed>>",
    ),
    Feature(
        "iterators",
        classes="""
            class Countdown:
                def __init__(self, left):
                    self.left = left
                def __iter__(self):
                    return self
                def __next__(self):
                    if self.left <= 0:
                        raise StopIteration
                    self.left -= 1
                    return self.left
        """,
        setup="""
            stream = <<iter(x)|iter([1.0, 2.0, 3.0])|iter(range(9))|Countdown(4)|map(abs, x)>>
            stream = <<stream|stream|(u for u in stream)|itertools.chain([0.5], stream)>>
            pull = stream.__next__
        """,
        places=LOCAL,
        statements="""
            for u in stream:
                total += u
                break
        """,
        calls="<<next(stream, 0.5)|next(stream, 0.5)|pull()|list(itertools.islice(stream, 1))>>",
        numbers="next(stream, -1.0)",
        results="next(stream, None)",
        iterables="<<reversed(x)|itertools.accumulate(x)|filter(lambda u: u > -1, x)|sorted(x)>>",
    ),
    Feature(
        "contexts",
        classes="""
            class Scope:
                def __init__(self):
                    self.depth, self.exits, self.failed = 0, 0, False
                def __enter__(self):
                    self.depth += 1
                    return self
                def __exit__(self, kind, error, traceback):
                    self.depth -= 1
                    self.exits += 1
                    self.failed = kind is not None
                    return <<False|kind is ValueError>>
        """,
        setup="""
            scope = Scope()
            gain = [np.float64(1)]
            @contextlib.contextmanager
            def scaled(factor):
                before, gain[0] = gain[0], factor
                try:
                    yield
                finally:
                    gain[0] = before<<| + 1>>
        """,
        statements="""
            with <<scope|scaled(v)>>:
                total += gain[0] * scope.depth + gain[0]
            with contextlib.ExitStack() as stack:
                stack.enter_context(<<scope|scaled(v)>>)
            with contextlib.suppress(ValueError), <<scope|scaled(v)>>:
                if $t:
                    raise ValueError("bad")
        """,
        numbers="<<scope.depth|scope.exits|scope.failed|gain[0]>>",
        results="<<scope|gain>>",
        contexts="<<scope|scaled($v)>>",
    ),
    Feature(
        "exceptions",
        classes="""
            class Rejected(ValueError):
                def __init__(self, value):
                    super().__init__("bad")
                    self.value = value
        """,
        setup="""
            failures = 0
            def checked(value):
                if <<value > 2|value < -2|value > 0>>:
                    raise <<Rejected(value)|ValueError("bad")|KeyError("bad")>>
                return value
        """,
        variables="failures",
        statements="""
            try:
                total += <<checked($v)|[1.0, 2.0][int(v)]|x[int(3 * v)]|math.sqrt(v)|{0: 1}[i % 2]>>
            except (ValueError, LookupError) as error:
                <<failures += 1|total += getattr(error, "value", 1)>>
            try:
                checked($v)
            finally:
                failures += 1
            assert $t, "bad"
        """,
        calls="checked($v)",
        numbers="failures",
        results="failures",
    ),
)

_NUMBERS = (
    Feature(
        "number types",
        setup="amount = <<0|0|0.0|0.0|1|True|np.float32(1)|np.int64(0)|np.float64(0)>>",
        variables="amount",
        statements="""
            amount <<+=|+=|=|-=>> <<v|v|1|0.5|p|n|float(v)|int(v)|(v > 0)|np.float32(v)>>
            amount = <<max|min>>(amount, <<v|0|1.0|n>>)
            amount = amount <<or|and>> <<v|1>>
            try:
                total += <<1|p>> <</|//|%>> <<amount|(2 * amount)|abs(amount)|(amount - 1)>>
            except ZeroDivisionError:
                total -= 1
        """,
        numbers="<<amount|amount * 2|amount // 2|round(amount)|len(str(amount))>>",
        tests="""
            isinstance(amount, <<int|float|bool|np.generic|np.floating>>)
            type(amount) is <<int|float|np.float64>>
            <<amount|hasattr(amount, "dtype")>>
        """,
        results="""
            <<amount|amount + 1|1 / amount|1.0 / (2 * amount)|amount * np.ones(2, np.float32)>>
            <<f"{amount}"|f"{amount:.1f}"|repr(amount)|type(amount).__name__|np.array(amount)>>
        """,
    ),
    Feature(
        "zero divisors",
        setup="weight = <<0.0|0.0|0>>",
        variables="weight",
        statements="weight += <<v|v|abs(v)|v * v|1|p>>",
        numbers="<<weight|(p / (2 * weight + 1))>>",
        results="<<1|0.5|n>> / <<weight|(2 * weight)|abs(weight)|(weight * p)>>",
    ),
    Feature(
        "bools",
        setup="low = high = <<True|True|False|np.True_>>",
        variables="low high",
        statements="""
            low, high = v > <<-1|1>>, v < 2
            low = high = <<True|False>>
            <<low|high>> = <<not low|bool(v > 0)|p > 0|low and v > 0|low or v > 0|low ^ high>>
        """,
        numbers="<<(low + high)|(low + high)|low * 2|sum([low, high])|(low & high)>>",
        tests="<<low|low is True|high is not False|low == high|isinstance(low, bool)>>",
        results="<<low|low + high|low - high|repr(high)|np.array([low + high])>>",
    ),
)

FEATURES = (*_OBJECTS, *_FUNCTIONS, *_IDENTITIES, *_CONTAINERS, *_PROTOCOLS, *_NUMBERS)
