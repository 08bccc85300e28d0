"""Each case study has a world that keeps its specification's assumptions, and one that breaks one."""

from __future__ import annotations

from typing import Literal, get_args

from repairrl.errors import InputError

Variant = Literal["training", "deployment"]


def is_deployment(variant: str) -> bool:
    if variant not in get_args(Variant):
        raise InputError(f"variant must be 'training' or 'deployment', not {variant!r}.")
    return variant == "deployment"
