"""Log Bayes factors of t tests under a Cauchy prior, from mpmath.

`log_bf` gives a value from its definition, by nested quadrature. As that takes seconds, the values
are stored; ``python -m references.t_tests`` computes each again and prints the difference.
"""

import mpmath as mp

#: t, n1, n2, scale, interval, complement, log_bf
REFERENCES = [
    (1.3257101407138214, 10, None, 2**-0.5, None, False, -0.48311099033204),
    (-4.062127683382037, 10, None, 2**-0.5, None, False, 2.8483268091461),
    (-4.062127683382037, 10, None, 1.0, None, False, 2.9131769405643),
    (-4.062127683382037, 10, None, 1.4142135623730951, None, False, 2.8912136209565),
    (-1.8608134674868526, 10, 10, 2**-0.5, None, False, 0.2358031984725),
    (-4.062127683382037, 10, None, 2**-0.5, (None, 0), False, 3.5385487679743),
    (-4.062127683382037, 10, None, 2**-0.5, (0, None), False, -2.2943732600659),
    (-1.8608134674868526, 10, 10, 2**-0.5, (None, 0), False, 0.85769306235463),
    (-4.062127683382037, 10, None, 2**-0.5, (-0.1, 0.1), False, 0.087905963017031),
    (-4.062127683382037, 10, None, 2**-0.5, (-0.1, 0.1), True, 2.9363462605684),
    (-1.8608134674868526, 10, 10, 2**-0.5, (-0.2, 0.2), False, 0.063746986190128),
    (-1.8608134674868526, 10, 10, 2**-0.5, (-0.2, 0.2), True, 0.2688907853285),
    (0, 2, None, 2**-0.5, None, False, -0.64787446444932),
    (0, 1000000, None, 2**-0.5, None, False, -6.7869750413369),
    (2, 1000000, None, 2**-0.5, None, False, -4.7869850412282),
    (2.5, 3, None, 2**-0.5, None, False, 0.3465562721511),
    (14.9, 20, None, 2**-0.5, None, False, 20.943226478004),
    (15.1, 20, None, 2**-0.5, None, False, 21.163456582203),
    (50, 5, None, 2**-0.5, None, False, 8.7948844961134),
    (100, 1000, None, 2**-0.5, None, False, 1193.0259430693),
    (1000, 100000, None, 2**-0.5, None, False, 119886.53799621),
    (10000, 10, None, 2**-0.5, None, False, 63.393311148357),
    (3, 5, 5000, 2**-0.5, None, False, 2.4687792294479),
    (-4.9, 20, None, 2**-0.5, (0, None), False, -2.8684871468052),
    (-5.1, 20, None, 2**-0.5, (0, None), False, -2.8830469605993),
    (5.1, 20, None, 2**-0.5, (0, None), False, 6.7253487744327),
    (-10, 50, None, 2**-0.5, (0, None), False, -3.8340345668268),
    (-30, 200, None, 2**-0.5, (0, None), False, -5.3059077207259),
    (-4.9, 5000, None, 2**-0.5, (0, None), False, -5.9886125551297),
    (6, 30, None, 2**-0.5, (-0.1, 0.1), False, 0.65957819365659),
    (6, 30, None, 2**-0.5, (-0.1, 0.1), True, 9.4407539077848),
    (3, 100000, None, 2**-0.5, (-0.1, 0.1), False, 1.2781658424023),
    (3, 100000, None, 2**-0.5, (-0.1, 0.1), True, -414.94934569852),
]


@mp.workdps(25)
def log_bf(t, n1, n2, scale, interval, complement):
    """The noncentral over the central t density, averaged over the prior of the effect size.

    With s = delta √n and r = t / √(df + t²), that ratio is E[exp(r w s - s² / 2)], w ~ chi(df + 1).
    """
    t = mp.mpf(t)
    df, n = (n1 - 1, n1) if n2 is None else (n1 + n2 - 2, mp.mpf(n1 * n2) / (n1 + n2))
    r, log_constant = t / mp.sqrt(df + t**2), (df - 1) * mp.log(2) / 2 + mp.loggamma((df + 1) / 2)

    def log_ratio(delta):
        s = delta * mp.sqrt(n)
        mode = (r * s + mp.sqrt((r * s) ** 2 + 4 * df)) / 2

        def log_f(w):
            return df * mp.log(w) - w**2 / 2 + r * w * s

        top, width = log_f(mode), 1 / mp.sqrt(1 + df / mode**2)
        ends = [max(mode + k * width, 0) for k in (-12, -3, 0, 3, 12, 40)]
        area = mp.quad(lambda w: mp.exp(log_f(w) - top), ends, method="gauss-legendre", maxdegree=3)
        return top + mp.log(area) - s**2 / 2 - log_constant

    lower, upper = interval or (None, None)
    lower, upper = -mp.inf if lower is None else lower, mp.inf if upper is None else upper
    pieces = [(-mp.inf, lower), (upper, mp.inf)] if complement else [(lower, upper)]
    width, total, mass = mp.sqrt((1 + t**2 / (2 * df)) / n), 0, 0
    for a, b in pieces:
        # Panels widen away from the likelihood's highest point, and from the prior's.
        peak = min(max(t / mp.sqrt(n), a), b)
        steps = [sign * 4**k for sign in (-1, 1) for k in range(-3, 4)]
        cuts = [peak, *(peak + width * step for step in steps), *(scale * step for step in steps)]
        cuts = sorted({min(max(cut, a), b) for cut in cuts})
        top = log_ratio(peak)  # mp.quad's tolerance is absolute
        total += mp.exp(top) * mp.quad(
            lambda delta, top=top: (
                mp.exp(log_ratio(delta) - top) / (1 + (delta / scale) ** 2) / scale
            ),
            cuts,
            method="gauss-legendre",
            maxdegree=3,
        )
        mass += mp.atan(b / scale) - mp.atan(a / scale)
    return float(mp.log(total / mass))


if __name__ == "__main__":
    for *arguments, stored in REFERENCES:
        print(arguments, f"{log_bf(*arguments) - stored:.1e}", flush=True)
