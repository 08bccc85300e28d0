"""The commands that are still on their way, as monitors in a specification."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from repairrl.evidence.faults import Fault
from repairrl.spec import Specification
from repairrl.spec.syntax.printer import format_name
from repairrl.variables import Variable, format_value


class CommandQueue:
    """`sent[n]` names the outputs of n steps ago. `age` counts the first steps, if any action may act."""

    def __init__(
        self, outputs: Sequence[Variable], faults: Sequence[Fault], fresh: Callable[[str], str]
    ) -> None:
        self._outputs = outputs
        self.fault = next((fault for fault in faults if fault.kind == "late"), Fault("late", start={}))
        self.sent = [
            {v.name: fresh(f"{v.name}_{ago}") if ago else v.name for v in outputs}
            for ago in range(self.fault.steps + 1)
        ]
        self.age = fresh(f"first_{self.fault.steps}_steps") if self.fault.start is None else None

    def acting(self, ago: int | None = None) -> dict[str, str]:
        """The names of the outputs of so many steps ago, or else of those that usually act."""
        ago = self.fault.steps * self.fault.always if ago is None else ago
        return {name: format_name(monitor) for name, monitor in self.sent[ago].items()}

    def early(self) -> str | None:
        """The formula for the steps on which any action may act, if there are such."""
        return self.age and f"{self.age} < {self.fault.steps}"

    def declarations(self) -> str:
        lines, steps = [], self.fault.steps
        for ago in range(1, steps + 1):
            for variable in self._outputs:
                name, newer = (self.acting(each)[variable.name] for each in (ago, ago - 1))
                first = format_value((self.fault.start or {}).get(variable.name, variable.values[0]))
                lines.append(
                    f"monitor {type_of(variable)} {name} {{ {name} = {first}; G next({name}) = {newer}; }}\n"
                )
        if self.age:
            lines.append(
                f"counter {self.age} (0..{steps}) {{ {self.age} = 0; inc: true; overflow: keep; }}\n"
            )
        return "".join(lines)


def unused_name(specification: Specification, wish: str) -> str:
    taken = set(re.findall(r"\w+", " ".join([specification.text, *specification.imports.values()])))
    while wish in taken:
        wish += "_"
    return wish


def are_plain(outputs: Sequence[Variable]) -> bool:
    """Whether a monitor can hold each of them."""
    return all(variable.kind != "real" and "[" not in variable.name for variable in outputs)


def type_of(variable: Variable) -> str:
    values = variable.values
    if variable.kind == "enum":
        return "{" + ", ".join(map(format_value, values)) + "}"
    return "boolean" if variable.kind == "boolean" else f"Int({values[0]}..{values[-1]})"
