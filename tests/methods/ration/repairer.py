from repairrl.methods.interfaces import Repairer
from repairrl.repair.result import Change
from repairrl.runtime.tables import MODEL
from repairrl.synthesis.shields import with_solution


class FasterPace(Repairer):
    def repair(self, request, secure):
        old = request.current.tables.solution
        pace = max(window.states[-1]["heat"] - window.states[-2]["heat"] for window in request.evidence)
        shield = with_solution(
            request.monitored[0], request.original.actions, "ration", {**old, "pace": pace}
        )
        return request.answer(
            shield, Change("assumption", MODEL, f"pace {old['pace']}", f"pace {pace}", "Seen.")
        )


REPAIRER = FasterPace()
