"""A shield in a plain control loop, with no Gymnasium and no solver.

Run: repairrl synth examples/cartpole.spectra -o cartpole.shield
     python examples/control_loop.py cartpole.shield
"""

import argparse
from pathlib import Path

from repairrl.runtime import Shield


def main(path: Path) -> None:
    episode = Shield.load(path).start()
    speed = 20
    for _ in range(8):
        # This controller only ever wants to go faster.
        step = episode.step({"speed": speed}, {"push": "RIGHT"})
        print(f"speed {speed}: push {step.outputs['push']}{' (overridden)' if step.overridden else ''}")
        speed += 2 if step.outputs["push"] == "RIGHT" else -2


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shield", type=Path)
    main(parser.parse_args().shield)
