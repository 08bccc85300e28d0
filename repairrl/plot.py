"""Where any shield allows each action, as an array and as a picture."""

from __future__ import annotations

import io
import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from repairrl._support.files import StrPath
from repairrl._support.optional import require
from repairrl.errors import InputError
from repairrl.methods.interfaces import method_of
from repairrl.models.transitions import Flags, Integers, StateSpace
from repairrl.runtime import Shield
from repairrl.runtime.diagrams import ANY, NONE, Choices
from repairrl.runtime.labels import Labels, flattened, suggestion
from repairrl.variables import Grid, Variable, format_value

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS = 24
_COLUMNS = 4
_PANEL_INCHES = 3.6

# Blue and orange stay apart for readers who confuse red and green.
_LEGEND = (
    ("no action wins", "#e8e8e8"),
    ("forbidden", "#8c8c8c"),
    ("allowed", "#2b7bba"),
    ("allowed only before", "#e6902b"),
    ("allowed only after", "#a6d3f0"),
)


def plot_shield(
    shield: Shield,
    x: str,
    y: str,
    *,
    before: Shield | None = None,
    at: Labels | None = None,
    path: StrPath | None = None,
) -> Figure:
    """Draw where a shield allows each action, over two of its `env` variables.

    The picture has a panel for each action, and shows the winning region: the states from which the shield
    promises its guarantees. A guarantee with `next` can forbid more, depending on the step before.

    Args:
        shield: Any shield, such as a wrapper's `shield`.
        x: The variable on the horizontal axis.
        y: The variable on the vertical axis.
        before: An earlier shield. What a repair took away or added gets a colour of its own.
        at: Values for other variables. An action shows as allowed if it is for some values of the rest.
        path: Save the picture here too, in the format that its suffix names.

    Returns:
        A Matplotlib figure.

    Raises:
        InputError: A variable is unknown, there are more than 24 actions, or the two shields do not match.
        ToolError: Matplotlib is not installed.

    Examples:
        >>> import repairrl
        >>> figure = plot_shield(repairrl.synthesize("examples/lake.spectra"), "col", "row")
        >>> [panel.get_title() for panel in figure.axes]
        ['move = LEFT', 'move = DOWN', 'move = RIGHT', 'move = UP']
    """
    require("matplotlib", "rl")
    from matplotlib.figure import Figure

    if not 0 < len(shield.actions) <= MOST_PANELS:
        raise InputError(f"A plot needs a shield that was synthesised for 1 to {MOST_PANELS} actions.")
    allowed = allowed_array(shield, [x, y], at)
    categories = allowed.any(axis=0) + allowed.astype(np.int8)
    if before is not None:
        if _inputs(before) != _inputs(shield):
            raise InputError("The two shields must have the same env variables.")
        earlier = allowed_array(before.with_actions(shield.actions), [x, y], at)
        categories[earlier & ~allowed], categories[allowed & ~earlier] = 3, 4
    columns = min(_COLUMNS, len(categories))
    rows = math.ceil(len(categories) / columns)
    figure = Figure(figsize=(_PANEL_INCHES * max(columns, 2), _PANEL_INCHES * rows), layout="constrained")
    for place, (action, cells) in enumerate(zip(shield.actions, categories, strict=True), start=1):
        panel = figure.add_subplot(rows, columns, place)
        draw_cells(panel, cells, _inputs(shield)[x], _inputs(shield)[y], [colour for _, colour in _LEGEND])
        panel.set_title(", ".join(f"{name} = {format_value(value)}" for name, value in action.items()))
    add_legend(figure, dict(_LEGEND[code] for code in np.unique(categories)))
    if shield.model_basis is not None:
        figure.suptitle(shield.model_basis, fontsize="small", wrap=True)
    if path is not None:
        save(figure, path)
    return figure


def add_legend(figure: Figure, colours: Mapping[str, str], *lines: Artist, columns: int = 0) -> None:
    """Below the figure, a patch for each label, and then any lines. By default they are in one row."""
    from matplotlib.patches import Patch

    handles = [*(Patch(color=colour, label=label) for label, colour in colours.items()), *lines]
    figure.legend(handles=handles, loc="outside lower center", ncols=columns or len(handles), frameon=False)


def save(figure: Figure, path: StrPath, format: str | None = None) -> None:
    try:
        figure.savefig(path, dpi=150, format=format)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot write the picture: {error}") from error


def png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=110)
    return file.getvalue()


def check_axes(inputs: Collection[str], names: Sequence[str]) -> None:
    """Refuse names, of axes and in `at`, that are not each another of a shield's inputs."""
    for name in names:
        if name not in inputs:
            hint = f" Did you mean {close}?" if (close := suggestion(name, inputs)) else ""
            raise InputError(f"{name!r} is not an env variable of the shield.{hint}")
        if names.count(name) > 1:
            raise InputError(f"{name} can be on one axis or in at=, but not in two places.")


def draw_cells(panel: Axes, categories: Integers, x: Variable, y: Variable, colours: Sequence[str]) -> None:
    """Colour each cell by `categories[code of x, code of y]`, with both axes in the variables' own units."""
    from matplotlib.colors import ListedColormap
    from matplotlib.ticker import MaxNLocator

    panel.imshow(
        categories.T,
        cmap=ListedColormap(list(colours)),
        vmin=-0.5,
        vmax=len(colours) - 0.5,
        extent=(*_extent(x), *_extent(y)),
        origin="lower",
        aspect="auto",
        interpolation="nearest",
    )
    for axis, variable in ((panel.xaxis, x), (panel.yaxis, y)):
        axis.set_label_text(variable.name)
        if isinstance(variable.values, tuple):
            axis.set_ticks(range(len(variable.values)), [format_value(value) for value in variable.values])
        elif isinstance(variable.values, range):
            axis.set_major_locator(MaxNLocator("auto", integer=True))


def _extent(variable: Variable) -> tuple[float, float]:
    values = variable.values
    if isinstance(values, Grid):
        return values.low, values.low + len(values) * values.width
    start = values.start if isinstance(values, range) else 0
    return start - 0.5, start + len(values) - 0.5


def _inputs(shield: Shield) -> dict[str, Variable]:
    return {variable.name: variable for variable in shield.variables if variable.owner == "env"}


def allowed_array(shield: Shield, names: Sequence[str], at: Labels | None = None) -> Flags:
    """Whether each action wins, with an axis for the shield's actions and then one for each of these inputs.

    Other variables are as in `at`, or else take whichever values let the action win.
    """
    inputs, strategy = _inputs(shield), shield.strategy
    layout = strategy.checker.layout
    check_axes(inputs, [*names, *flattened(at or {}, layout.variables)])
    (bits, free), shown = layout.pack_known(at or {}), layout.mask(names)
    space = StateSpace.of([inputs[name] for name in names], len(strategy.codes))
    if (table := method_of(shield).tabulated(shield)) is not None:
        moves = table.winning.reshape(-1, *(len(v.values) for v in inputs.values()))
        for axis, (name, variable) in enumerate(inputs.items(), start=1):
            if not free & layout.mask([name]):
                moves = moves.take([(bits >> layout.offsets[name]) % (1 << variable.bits)], axis=axis)
        order = [0, *(1 + list(inputs).index(name) for name in names)]
        moves = np.moveaxis(moves, order, range(len(order)))
        return np.asarray(moves.any(axis=tuple(range(len(order), moves.ndim))))
    diagrams, free = strategy.checker.diagrams, free & strategy.outputs.free
    places = {
        1 << layout.offsets[v.name] + bit: (axis, bit)
        for axis, v in enumerate(space.variables)
        for bit in range(v.bits)
    }
    winning = (
        diagrams.both(strategy.checker.valid(free), diagrams.at(strategy.filter.region, bits | code, free))
        for code in strategy.codes
    )
    return np.array([_tabulated(diagrams.project(each, shown.__and__), space, places) for each in winning])


def _tabulated(choices: Choices, space: StateSpace, places: dict[int, tuple[int, int]]) -> Flags:
    """Walk a diagram for all cells at once. `places` has, for each of its bits, an axis and a bit there."""
    nodes, numbers = [NONE, ANY], {NONE: 0, ANY: 1}
    pending = [choices]
    while pending:
        if (node := pending.pop()) not in numbers:
            numbers[node] = len(nodes)
            nodes.append(node)
            pending += node.low, node.high
    axes, shifts = np.array([places.get(node.bit, (0, 0)) for node in nodes]).T
    children = np.array([(numbers[node.low], numbers[node.high]) for node in nodes])
    cells = np.arange(space.size)
    codes, reached = space.codes(cells), np.full(space.size, numbers[choices])
    while len(cells := cells[reached[cells] > 1]):
        here = reached[cells]
        reached[cells] = children[here, codes[axes[here], cells] >> shifts[here] & 1]
    return np.asarray(reached == 1).reshape(space.shape)
