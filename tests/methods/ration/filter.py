"""A toy method. The `heat` rises by at most a `pace`, and an episode has a `ration` of burns."""

from repairrl.runtime.filter import Dynamics, FilterWithMemory

LIMIT = 12


class Pace(Dynamics):
    def __init__(self, pace, layout):
        self.pace, self.layout = pace, layout

    def fits(self, step):
        now, before = (
            self.layout.unpack(state, ["heat"])["heat"] for state in (step, step >> self.layout.width)
        )
        return now <= before + self.pace


class Ration(FilterWithMemory):
    basis = "The heat is taken to rise at a known pace."

    @staticmethod
    def dynamics(tables, layout):
        return Pace(tables.solution["pace"], layout)

    def start(self):
        return self.strategy.tables.solution["ration"]

    def observe(self, step, steps, memory):
        heat = self.strategy.checker.layout.unpack(step, ["heat"])["heat"]
        may_burn = memory > 0 and heat + self.strategy.tables.solution["pace"] <= LIMIT
        return may_burn, memory, {"burns_left": memory}, False

    def allowed(self, step, verdict):
        outputs = self.strategy.outputs
        codes = [outputs.pack({"burn": burn}) for burn in {False, verdict}]
        return self.strategy.diagrams.any_of(codes, outputs.bits), True

    def commit(self, pending, state):
        return pending - self.strategy.checker.layout.unpack(state, ["burn"])["burn"]

    def is_winning(self, state, free):
        return True


FILTER = Ration
