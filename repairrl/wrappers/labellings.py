"""A wrapper's labelling functions, for the packages that read wrappers."""

from __future__ import annotations

from typing import Any

import numpy as np

from repairrl.wrappers.options import LabelAction, LabelState


def labellings(wrapper: Any, copy: int = 0) -> tuple[LabelState, LabelAction]:
    """How a shield's wrapper labels the state of that copy alone, and an action.

    A labelling for a whole batch gets what it does in a `ShieldVecEnv`, with this copy in every row.
    """
    options = wrapper._settings
    if options.label_states is None:
        return options.label_state, options.label_action
    label_states, copies = options.label_states, wrapper.num_envs

    def label_state(observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        columns = label_states(_repeated(observation, copies), [info] * copies)
        return {name: column[copy] for name, column in columns.items() if _is_column(column, copies)}

    return label_state, options.label_action


def _repeated(observation: Any, copies: int) -> Any:
    if isinstance(observation, dict):
        return {key: _repeated(part, copies) for key, part in observation.items()}
    if isinstance(observation, tuple):
        return tuple(_repeated(part, copies) for part in observation)
    return np.stack([observation] * copies)


def _is_column(labels: Any, copies: int) -> bool:
    """A name that is no variable's may have any value."""
    return (isinstance(labels, (list, tuple)) and len(labels) == copies) or np.shape(labels)[:1] == (copies,)
