"""How much of what a grid's shield allows on CartPole's pole is allowed by looking ahead."""

import gymnasium
import numpy as np

import repairrl
from benchmarks.common import argument_parser, print_heading, print_row
from examples import pole_model


def step(state, action, rng):
    return pole_model.step(state, {"push": "RIGHT"}, rng, force=20.0 * action - 10)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--states", type=int, default=3000)
    options, spec = parser.parse_args(), repairrl.Specification.load(pole_model.SPECIFICATION)
    grid = repairrl.synthesize(
        spec, model=repairrl.Model.from_simulator(spec, pole_model.step, pole_model.ACTIONS)
    )
    ends = np.array([(each.values.low, each.values.high) for each in spec.variables if each.owner == "env"])
    states = np.random.default_rng(0).uniform(*ends.T, (options.states, 2))
    decisions = [grid.start().observe({"angle": angle, "spin": spin}) for angle, spin in states]
    masks = np.array([np.multiply(each.mask, each.in_winning_region) for each in decisions], bool)
    print_heading("Model", "Steps ahead", "Of the grid's states and actions", "In all, over the grid's")
    models = {
        "from_simulator": repairrl.Model.from_simulator(spec, step, gymnasium.spaces.Discrete(2)),
        "from_env": repairrl.Model.from_env(gymnasium.make("CartPole-v1")),
    }
    for name, model in models.items():
        for steps in (20, 60):
            world, ours = Placed(gymnasium.make("CartPole-v1")), []
            env = repairrl.ShieldWrapper(
                world,
                spec,
                model=model,
                lookahead=steps,
                label_state=pole_model.label_state,
                on_violation="warn",
            )
            for world.place in states:
                is_winning = env.reset()[1]["shield"]["in_winning_region"]
                ours.append(env.action_masks() & is_winning & (abs(world.place[0]) <= 0.2))
            print_row(name, steps, f"{np.array(ours)[masks].mean():.1%}", f"{np.sum(ours) / masks.sum():.0%}")


class Placed(gymnasium.Wrapper):
    def reset(self, **options):
        self.env.reset(**options)
        self.unwrapped.state = np.array([0, 0, *self.place])
        return self.unwrapped.state.astype(np.float32), {}
