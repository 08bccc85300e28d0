"""The result of verifying a flight policy, and its file."""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from repairrl._support.files import StrPath, read_bytes, write_atomically
from repairrl.errors import InputError
from repairrl.verify.engine.solvers import Satisfiability
from repairrl.verify.flight.cells import Cells, Status
from repairrl.verify.flight.geometry import DOMAIN, sample_critical
from repairrl.verify.flight.refine import ACTION_TOLERANCE, HEIGHT_TOLERANCE, largest_flagged_cell
from repairrl.verify.network import Layer, Network

VERSION = 1
FILE_NAME = "proof.npz"
VOLUME_SAMPLES = 500_000

_SETTINGS = ("resolution", "solver", "seconds", "limit")


@dataclass(frozen=True, eq=False)
class FlightProof:
    """What is known of each cell for one policy. `limit` says why the work stopped early, if it did."""

    policy: Network
    cells: Cells
    resolution: float
    solver: str
    seconds: float
    limit: str | None = None

    @property
    def result(self) -> Satisfiability:
        """A confirmed collision makes it "sat", and a wholly proved critical set "unsat"."""
        if self.limit is None and len(self.cells.having(Status.CONFIRMED)):
            return "sat"
        return "unknown" if self.limit or len(self.cells.having(Status.UNKNOWN, Status.FLAGGED)) else "unsat"

    def to_json(self) -> dict[str, Any]:
        """A summary. Cells straddle the edge of the critical set, so shares of its volume are sampled."""
        counts = np.bincount(self.cells.status, minlength=len(Status)).tolist()
        sampled = self.cells.status_at(sample_critical(VOLUME_SAMPLES, np.random.default_rng(0)))
        proved, unsafe = (float(np.mean(sampled == status)) for status in (Status.PROVED, Status.CONFIRMED))
        flagged = counts[Status.CONFIRMED] + counts[Status.FLAGGED]
        return {
            "version": VERSION,
            "result": self.result,
            "volume": {
                "proved": proved,
                "confirmed_unsafe": unsafe,
                "unknown": round(1 - proved - unsafe, 9),
                "decided": round(proved + unsafe, 9),
            },
            "cells": {
                "proved": counts[Status.PROVED],
                "confirmed_unsafe": counts[Status.CONFIRMED],
                "unknown": counts[Status.FLAGGED] + counts[Status.UNKNOWN],
                "flagged": flagged,
            },
            "flagged_with_collision": {
                "held": counts[Status.CONFIRMED] / flagged if flagged else None,
                "closed_loop": int(self.cells.collides_in_loop.sum()) / flagged if flagged else None,
            },
            "largest_flagged_cell": _by_name(largest_flagged_cell(self.resolution)),
            "domain": _by_name(DOMAIN.T),
            "tolerance": {"height": HEIGHT_TOLERANCE, "action": ACTION_TOLERANCE},
            **{name: getattr(self, name) for name in _SETTINGS},
        }

    def save(self, path: StrPath) -> None:
        """Write the cells and the policy's weights as NumPy arrays, with no pickles."""
        header = {name: getattr(self, name) for name in _SETTINGS}
        header |= {"version": VERSION, "layers": len(self.policy.layers)}
        arrays: dict[str, Any] = {"header": np.array(json.dumps(header)), **self.cells.arrays()}
        for index, layer in enumerate(self.policy.layers):
            arrays |= {f"weight{index}": layer.weight, f"bias{index}": layer.bias}
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **arrays)
        write_atomically(path, buffer.getvalue())

    @staticmethod
    def load(path: StrPath) -> FlightProof:
        """Read a saved proof, or the one in a folder that `repairrl verify flight` wrote."""
        file = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
        stream = io.BytesIO(read_bytes(file))
        try:
            with np.lib.npyio.NpzFile(stream) as arrays:
                header = json.loads(arrays["header"].item())
                if header["version"] > VERSION:
                    raise ValueError(f"it has version {header['version']}, which needs a newer RepairRL")
                layers = (Layer(arrays[f"weight{i}"], arrays[f"bias{i}"]) for i in range(header["layers"]))
                cells = Cells(*(arrays[field.name] for field in fields(Cells)))
                return FlightProof(Network(tuple(layers)), cells, *(header[name] for name in _SETTINGS))
        except (ValueError, KeyError, TypeError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{file}: cannot read it as a flight proof: {error}") from error


def _by_name(values: Any) -> dict[str, Any]:
    return dict(zip(("z", "v", "t1"), values.tolist(), strict=True))
