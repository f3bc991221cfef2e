"""The pieces of NumPy that programs are made of. To fuzz another function, add its text here."""

NUMBERS = ("0", "1", "2", "3", "(-1)", "7", "0.0", "1.0", "0.5", "(-1.5)", "0.3", "True")

UNARY = (
    *("-{}", "abs({})", "~np.asarray({})", "np.sign({})", "np.square({})", "np.sqrt(abs({}))"),
    *("np.floor({})", "np.rint({})", "np.isnan({})", "np.isfinite({})", "np.logical_not({})"),
    *("np.conj({}) * 1", "np.real({}) * 1", "np.imag({}) * 1", "np.clip({}, 0, 2)", "{} ** 2"),
    *("rough({} ** 3)", "rough(np.tanh({}))", "rough(np.sin({}))", "rough(np.cos({}))"),
    *("rough(np.exp(-abs({})))", "rough(np.log1p(abs({})))", "rough(math.sin({}))"),
    *("np.zeros_like({})", "np.ones_like({})", "np.copy({})", "np.nan_to_num({}, True, 0, 9, -9)"),
)

BINARY = (
    *("{} + {}", "{} - {}", "{} * {}") * 4,
    *("{} / {}", "{} / (1 + abs({}))", "{} // {}", "{} % {}", "{} & {}", "{} | {}", "{} ^ {}"),
    *("np.left_shift({}, {})", "np.right_shift({}, {})", "{} < {}", "{} >= {}", "{} == {}"),
    *("np.maximum({}, {})", "np.minimum({}, {})", "np.fmax({}, {})", "np.logical_and({}, {})"),
    *("rough(np.hypot({}, {}))", "rough(np.logaddexp({}, {}))", "np.fmod({}, {})"),
)

RECURRENCES = (
    *("{0} + {1}", "{0} + {1}", "{1} - {0}", "0.5 * {0} + {1}", "np.maximum({0}, {1})"),
    *("rough(np.tanh({0} * {1}))", "np.where({1} > 0, {0}, {1})", "np.zeros_like({0}) + {1}"),
)

SELECTIONS = (
    *("np.where({2}, {0}, {1})", "np.where({2}, {1}, {0})") * 2,
    *(
        "rough(np.sum(terms({0})[{2}]))",
        "np.max({0}[{2}], initial=0)",
        "rough(np.sum(terms({0}), where={2}))",
    ),
    *("np.count_nonzero({2})", "rough(np.sum(terms({0})[{2}] * 2 + 1))", "np.nonzero({2})[-1]"),
)

VIEWS = (
    *("{}.T", "{}.T", "{}.ravel()", "{}.reshape(-1)", "{0}.reshape({0}.shape[::-1])"),
    *("{}.reshape(2, -1)", "{}.reshape(-1, 3)", "np.swapaxes({}, 0, {axis})", "np.squeeze({})"),
    *("np.moveaxis({}, {axis}, -1)", "np.flip({}, {axis})", "np.expand_dims({}, {axis})"),
    *("np.diagonal({})", "np.broadcast_to({0}, (2, *{0}.shape))", "{}.real"),
    "np.lib.stride_tricks.sliding_window_view({}, 2, {axis})",
)

REDUCTIONS = (
    *("rough(np.sum(terms({}), {axis}, keepdims={keep}))",) * 4,
    *(f"np.{name}({{}}, {{axis}}, keepdims={{keep}})" for name in ("max", "min", "any", "all")),
    *(
        f"rough(np.{name}(terms({{}}), {{axis}}, keepdims={{keep}}))"
        for name in ("mean", "var", "prod")
    ),
    *("np.argmax({}, {axis})", "np.argmin({}, {axis})", "rough(np.cumsum(terms({}), {axis}))"),
    *("np.maximum.accumulate({}, {axis})", "np.bitwise_xor.reduce({}, {axis})"),
    *("rough(np.sum(terms({0}), {axis}, dtype={0}.dtype))", "rough(np.nansum(terms({}), {axis}))"),
    *("rough(np.cumprod({}, {axis}))", "rough(np.trace(terms({})))"),
)

ARRANGEMENTS = (
    *("np.concatenate([{0}, {1}], {axis})", "np.stack([{0}, {1}], {axis})") * 2,
    *("np.roll({0}, {k}, {axis})", "np.diff({0}, axis={axis})", "np.tril({0}, {k})"),
    *("np.repeat({0}, 2, {axis})", "np.tile({0}, 2)", "np.pad({0}, (1, 2))", "{0}.flatten()"),
    *("np.pad({0}, 1, 'edge')", "np.sort({0}, {axis})", "np.argsort({0}, {axis}, kind='stable')"),
    *("np.take_along_axis({0}, np.argsort({1}, {axis}, kind='stable'), {axis})", "np.diag({0})"),
    *("np.arange({0}.size).reshape({0}.shape)", "np.eye(len({0}), k={k})", "{0}.copy()"),
    *("np.bincount(({0}.ravel() > 0) * 2, minlength=4)", "rough(np.convolve({0}, {0}[:3]))"),
)

PRODUCTS = (
    *("{} @ {}", "{}.T @ {}", "{} @ {}.T") * 2,
    *("np.dot({}, {})", "np.inner({}, {})", "np.vdot({}, {})", "np.tensordot({}, {}, (0, 0))"),
)

INDICES = ("[0, -1, 0]", "np.arange({})[::-1]", "np.arange({}) // 2", "np.array([[0], [-1]])")

# Functions that tracejit builds from the ones above. {1} is like {0}; {2} is a mask for it.
COMPOSITES = (
    *("rough(np.std({0}, {axis}, ddof=1))", "rough(np.nanmean({0}, {axis}))"),
    *("rough(np.median({0}, {axis}))", "rough(np.quantile({0}, [0.3, 1], {axis}))"),
    *("rough(np.nanmedian({0}, {axis}))", "np.nanmax({0}, {axis})", "np.nanargmin({0}, {axis})"),
    *("rough(np.nanvar({0}, {axis}))", "rough(np.nancumsum({0}, {axis}))", "np.round({0})"),
    # Rounded up, the largest integer overflows, to a value that in NumPy varies with the length.
    "rough(np.round(np.minimum({0}, 99), {k}))",
    *("rough(np.average({0}, {axis}, 1 + abs({1})))", "np.fix({0})", "np.ptp({0}, {axis})"),
    *("rough(np.linalg.norm({0}, axis={axis}))", "rough(np.linalg.norm({0}, {k}, {axis}))"),
    *("rough(np.gradient({0}, axis={axis}))", "rough(np.trapezoid({0}, {1}, axis={axis}))"),
    *("np.diff({0}, 2, {axis}, prepend=1)", "np.ediff1d({0})", "rough(np.polyval([1, 2], {0}))"),
    *("rough(np.interp({0}, [-1, 0, 2], [3, 1, 4]))", "np.digitize({0}, [-1, 0, 1])"),
    *("np.searchsorted(np.sort({0}.ravel()), {1})", "np.isin({0}, {1}[:1])", "np.unique({0})"),
    *("np.histogram({0}, [-2, 0, 1, 3])[0]", "np.isclose({0}, {1})", "np.array_equal({0}, {1})"),
    *("np.select([{2}], [{0}], 1)", "np.choose({2} * 1, [{0}, {1}])", "np.extract({2}, {0})"),
    *("np.argwhere({2})", "np.flatnonzero({0})", "np.count_nonzero({0}, {axis})"),
    *("np.delete({0}, {k}, {axis})", "np.insert({0}, {k}, 1, {axis})", "np.append({0}, {1})"),
    *("np.array_split({0}, 3, {axis})[1]", "np.column_stack([{0}, {1}])", "np.rot90({0}, {k})"),
    *("np.pad({0}, 3, 'reflect')", "np.pad({0}, 2, 'wrap')", "np.block([{0}, {1}])"),
    *("np.r_[{0}, {1}]", "np.lexsort(({0}, {1}))"),
    # NumPy never returns from wrapping an index around an empty axis of an empty result.
    "np.take({0}, [9, -9][: 2 * np.size({0})], {axis}, mode='wrap')",
    *("rough(np.outer({0}, {1}[:1]))", "rough(np.kron({0}[:2], {1}))", "rough(np.cross({0}, {1}))"),
    *("rough(np.vecdot({0}, {1}, axis={axis}))", "rough(np.cov({0}[:3]))", "np.triu({0}, {k})"),
    *("rough(np.add.reduceat({0}, [0, 2, 1], {axis}))", "np.subtract.reduce({0}[:9], {axis})"),
    *("rough(np.logaddexp.reduce({0}, {axis}))", "np.gcd({0}, {1})", "np.lcm({0}, {1})"),
    *("np.divmod({0}, {1})[1]", "np.modf({0})[0]", "np.heaviside({0}, {1})", "np.trunc({0})"),
    *("np.clip({0}, {1}, 2)", "np.bitwise_count({0})", "rough(abs({0}) ** ({1} % 3))"),
    *("rough(np.mean({0}[{2}]))", "rough(np.var({0}[{2}]))", "rough(np.cumsum({0}[{2}]))"),
    *("rough(np.median({0}[{2}]))", "np.argmax({0}[{2}])", "rough({0}[{2}] @ {1}[{2}])"),
    *("rough(np.mean({0}, {axis}, where={2}))", "rough(np.fft.rfft({0}, axis={axis}))"),
    *("rough(np.linspace({0}, {1}, 3))", "np.full_like({0}, 1.5)", "{0}.ravel('K').copy()"),
    *("{0}.reshape(-1, order='F')", "np.asfortranarray({0})", "np.repeat({0}, {2}.ravel() * 2)"),
    *("rough(np.bincount({2}.ravel(), {0}.ravel(), 3))", "max({0}.flat[0], {1}.flat[-1], 0)"),
    *("float({0}.flat[0])", "int({0}.flat[-1] % 5)", "rough(np.sinc({0}))", "np.flip({0})"),
)
