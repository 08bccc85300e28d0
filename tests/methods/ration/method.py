from repairrl.methods.interfaces import Method
from repairrl.synthesis.shields import with_solution


class Rationing(Method):
    def solve(self, specification, actions, options, *, ranks):
        return with_solution(specification, actions, "ration", {"ration": options["ration"], "pace": 1})


METHOD = Rationing()
