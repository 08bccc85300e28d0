"""Shields in C: their size on a Cortex-M4, and a step's time beside the Python runtime's.

Flash is all that a linked program needs for the whole interface, the compiler's helpers for doubles included.
It takes arm-none-eabi-gcc. Times are of this machine, on the same steps of a random agent, and Python has
seen those steps before, so all its caches are warm.
"""

import itertools
import random
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import repairrl
from benchmarks.common import ROOT, argument_parser, print_heading, print_row
from examples import pole_model
from repairrl.variables import Grid, State

ARM = ["arm-none-eabi-gcc", "-std=c99", "-Os", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard"]
ARM += ["-mfpu=fpv4-sp-d16", "-Wall", "-Wextra", "-Werror"]
EPISODE, STEPS, ROUNDS = 200, 10_000, 9

TIMER = """
#include <stdio.h>
#include <time.h>
#include "shield.h"
static const struct { %(members)s int proposed; } rows[] = { %(rows)s };
int main(void) {
    static shield_episode episode;
    long taken = 0, round, at, count = sizeof rows / sizeof *rows;
    clock_t begin = clock();
    for (round = 0; round < 10; round++) {
        for (at = taken = 0; at < count; at++) {
            int32_t action;
            if (at %% %(episode)d == 0) shield_start(&episode);
            %(setters)s
            shield_observe(&episode);
            action = shield_nearest(&episode, rows[at].proposed);
            shield_commit(&episode, action);
            taken += action;
        }
    }
    printf("%%g %%ld", (double)(clock() - begin) / CLOCKS_PER_SEC / count / 10, taken);
    return 0;
}
"""

Row = tuple[State, int, int]


def shields() -> Iterator[tuple[str, repairrl.Shield]]:
    yield "Minepump", repairrl.synthesize(ROOT / "specs/minepump.spectra")
    yield "Seaquest", repairrl.synthesize(ROOT / "specs/seaquest.spectra")
    model = repairrl.Model.from_simulator(pole_model.SPECIFICATION, pole_model.step, pole_model.ACTIONS)
    yield "CartPole's pole", repairrl.synthesize(pole_model.SPECIFICATION, model=model)


def output(*command: object, folder: Path) -> str:
    return subprocess.run([*map(str, command)], cwd=folder, check=True, capture_output=True, text=True).stdout


def sizes(folder: Path) -> tuple[int, int, int]:
    """In bytes: flash, one episode, and the stack frames of all functions together, which none can exceed."""
    (folder / "episode.c").write_text('#include "shield.h"\nshield_episode episode;\n')
    output(*ARM, "-fstack-usage", "-c", "shield.c", "episode.c", folder=folder)
    output(
        *ARM,
        "-nostartfiles",
        "--specs=nano.specs",
        "-Wl,-e,shield_observe",
        "shield.o",
        "episode.o",
        folder=folder,
    )
    table = output("arm-none-eabi-size", "a.out", "episode.o", folder=folder).split()
    text, data, episode = (int(table[at]) for at in (6, 7, 14))
    return text + data, episode, sum(map(int, re.findall(r"\t(\d+)\t", (folder / "shield.su").read_text())))


def steps(shield: repairrl.Shield) -> Iterator[Row]:
    """The inputs of a random world that keeps the assumptions, a random proposal, and the action taken."""
    rng, checker = random.Random(0), shield.strategy.checker
    layout, inputs = checker.layout, checker.layout.mask(checker.layout.inputs.names)
    episodes = (shield.start() for _ in range(STEPS // EPISODE))
    for episode in (each for each in episodes for _ in range(EPISODE)):
        (before,) = episode.befores or ()
        labels = layout.unpack(rng.choice([*checker.alternatives(before, inputs)]), layout.inputs.names)
        for name in labels:
            if isinstance(cells := layout.variables[name].values, Grid):
                labels[name] = float(labels[name]) + rng.uniform(0.01, 0.99) * cells.width
        proposed = rng.randrange(len(shield.actions))
        yield labels, proposed, shield.actions.index(episode.step(labels, proposed).outputs)


def in_python(shield: repairrl.Shield, rows: list[Row], *, whole: bool) -> float:
    """Of `step` or else of `observe` and `commit`, which are then told the action."""
    begin = time.process_time()
    for first in range(0, len(rows), EPISODE):
        episode = shield.start()
        for labels, proposed, taken in rows[first : first + EPISODE]:
            if whole:
                episode.step(labels, proposed)
            else:
                episode.observe(labels)
                episode.commit(taken)
    return (time.process_time() - begin) / len(rows)


def timer(folder: Path, rows: list[Row]) -> Callable[[], float]:
    kinds = ["double" if isinstance(value, float) else "int" for value in rows[0][0].values()]
    parts = {
        "members": " ".join(f"{kind} v{at};" for at, kind in enumerate(kinds)),
        "setters": " ".join(
            f"shield_set_{kind}(&episode, {at}, rows[at].v{at});" for at, kind in enumerate(kinds)
        ),
        "rows": ",\n".join(
            "{" + ",".join(repr(+v) for v in (*row[0].values(), row[1])) + "}" for row in rows
        ),
        "episode": EPISODE,
    }
    (folder / "timer.c").write_text(TIMER % parts)
    output("cc", "-std=c99", "-O2", "shield.c", "timer.c", "-o", "timer", folder=folder)

    def seconds() -> float:
        found, taken = output("./timer", folder=folder).split()
        assert int(taken) == sum(row[2] for row in rows), "C took other actions than Python"
        return float(found)

    return seconds


def main() -> None:
    parts = argument_parser(__doc__, ("size", "speed")).parse_args().parts
    cases = [*shields()]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if "size" in parts and not shutil.which(ARM[0]):
            print(f"The sizes need {ARM[0]}.")
        elif "size" in parts:
            print_heading("Shield", "Assumptions", "Flash, bytes", "Episode", "Stack", "Worst step, nodes")
            for (name, shield), monitor in itertools.product(cases, (True, False)):
                header = repairrl.export_shield(shield, folder, monitor=monitor)[0].read_text()
                worst = re.findall(r"WORST_STEP (\d+)", header)[0]
                figures = (f"{size:,}" for size in sizes(folder))
                print_row(name, "checked" if monitor else "left out", *figures, worst)
        if "speed" in parts:
            print_heading(
                "Shield",
                "Assumptions",
                "C, ns",
                "Python's `step`",
                "Ratio",
                "`observe` and `commit`",
                "Ratio",
            )
            for (name, shield), monitor in itertools.product(cases, (True, False)):
                repairrl.export_shield(shield, folder, monitor=monitor)
                in_c = timer(folder, rows := [*steps(shield)])
                rounds = [
                    (in_c(), in_python(shield, rows, whole=True), in_python(shield, rows, whole=False))
                    for _ in range(ROUNDS)
                ]
                c, *others = (1e9 * min(each) for each in zip(*rounds, strict=True))
                figures = (x for t in others for x in (f"{t:,.0f}", f"{t / c:.0f}"))
                print_row(name, "checked" if monitor else "left out", f"{c:.0f}", *figures)
