"""A reading gets the runtime's code in C, or is refused by both."""

import math
import random
import subprocess

import numpy as np
import pytest

import repairrl
from repairrl.methods.sensors import with_sensors
from repairrl.variables import Grid
from tests.export.replaying import COMPILER, built, printed
from tests.export.worlds import SEEDS

DRIVER = r"""
#include <stdio.h>
#include "shield.c"
int main(void) {
    static shield_episode episode;
    int variable, taken;
    char kind;
    double value;
    while (scanf("%d %c %la", &variable, &kind, &value) == 3) {
        taken = kind == 'i' ? shield_set_int(&episode, variable, (int32_t)value)
              : kind == 'f' ? shield_set_float(&episode, variable, (float)value)
                            : shield_set_double(&episode, variable, value);
        if (taken != (get(episode.given, variable) != 0)) return 1;
        if (taken && get(episode.missing, variable)) puts("-2");
        else printf("%d\n", taken ? (int)get(episode.labels, variable) : -1);
    }
    return 0;
}
"""
DECLARATIONS = [
    "Real(-0.3..0.3, 0.002)",
    "Real(0.1..0.7, 0.25)",
    "Real(1.00000001..1.0000005, 0.00000001)",  # Several cells to one float.
    "Real(-123456.789..-123400.1, 0.777)",
    "Real(-0.00000000000000000012..0.00000000000000000033, 0.00000000000000000001)",
    "Real(0..2000000000, 33333333.3)",
    "Int(2147483600..2147483647)",
    "Int(3..9)",
    "boolean",
]


def declarations(rng):
    yield from DECLARATIONS
    for _ in range(4):
        digits = rng.randint(0, 9)
        low, width = (
            rng.randint(-(10**9), 10**9) // 10 ** rng.randint(0, 8),
            rng.randint(1, 10 ** rng.randint(0, 6)),
        )
        ends = (low, low + width * rng.randint(1, 60) + rng.randrange(width), width)
        yield "Real({}..{}, {})".format(*(f"{each / 10**digits:.{digits}f}" for each in ends))


def readings(variable, noise):
    values = variable.values
    edges = [*values, values.high] if isinstance(values, Grid) else [*map(int, values)]
    points = [
        *edges,
        *(edge + 0.5 for edge in edges[:4]),
        0,
        -0.0,
        1e300,
        -1e300,
        math.inf,
        -math.inf,
        math.nan,
    ]
    points += [end + sign * gap for end in (edges[0], edges[-1]) for sign in (-1, 1) for gap in (noise, 1)]
    with np.errstate(over="ignore"):
        for point in points:
            for exact in (np.float64(point), np.float32(point), np.float64(np.float32(point))):
                near = [exact, *(np.nextafter(exact, type(exact)(end)) for end in (-math.inf, math.inf))]
                # Past 2**24 a float is not the integer that it prints as, and C takes it as it is.
                if variable.kind == "real" or type(exact) is np.float64 or not 2**24 < abs(exact) < 2**32:
                    yield from (("f" if type(exact) is np.float32 else "d", each) for each in near)
    whole = {round(point) for point in points if abs(point) < 2**31 - 0.5} | {-(2**31), 2**31 - 1}
    yield from (("i", each) for each in sorted(whole))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_edges_ends_and_all_that_is_no_number(seed, tmp_path):
    rng, lines = random.Random(seed), ["module Labels", "sys boolean y;"]
    for number, kind in enumerate(2 * [*declarations(rng)]):
        notes = ["@outliers"] if kind == "boolean" else ["@outliers", "@noise 0.3", "@noise 1.5", "@noise 2"]
        lines.append(f"env {kind} x{number};" + f" // {rng.choice(notes)}" * (number > len(DECLARATIONS) + 3))
    specification = repairrl.Specification.parse("\n".join(lines))
    shield = with_sensors(repairrl.synthesize(specification.with_sensors(())), specification)
    repairrl.export_shield(shield, tmp_path)
    (tmp_path / "driver.c").write_text(DRIVER)
    program, reader = built(tmp_path / "driver", tmp_path / "driver.c"), shield.strategy.tracker.reader

    def code(axis, reading):
        try:
            read = reader.read(others | {axis.variable.name: reading})
        except repairrl.InputError:
            return -1
        return -2 if read >> reader.layout.width else (read & axis.field) >> axis.offset

    others = {axis.variable.name: axis.variable.values[0] for axis in reader.axes}
    for number, axis in enumerate(reader.axes):
        cases = [*readings(axis.variable, axis.sensor.noise)]
        found = printed(program, "".join(f"{number} {kind} {float(value).hex()}\n" for kind, value in cases))
        wrong = [(case, c) for case, c in zip(cases, found, strict=True) if int(c) != code(axis, case[1])]
        assert not wrong, (axis.variable, axis.sensor)


@pytest.mark.skipif(COMPILER is None, reason="needs a C compiler")
@pytest.mark.parametrize("flag", ["-ffast-math", "-ffinite-math-only"])
def test_arithmetic_that_would_move_an_edge_does_not_compile(flag, tmp_path):
    text = "module M env Real(0..1, 0.1) x; sys boolean y; gar G(x >= 0.7 -> y);"
    source = repairrl.export_shield(repairrl.synthesize(repairrl.Specification.parse(text)), tmp_path)[1]
    done = subprocess.run(
        [COMPILER, "-std=c99", "-fsyntax-only", flag, source], capture_output=True, text=True
    )
    assert done.returncode and "without -ffast-math" in done.stderr
