"""The figures printed in "Adaptive GR(1) Specification Repair for Liveness-Preserving Shielding in
Reinforcement Learning", by table and arm, in the order of the table's columns. They are only ever shown
beside ours.
"""

from __future__ import annotations

PUBLISHED: dict[int, dict[str, tuple[float | None, ...]]] = {
    1: {
        "symbolic1": (-849.64, 1.00, -821.10, 0.00, None),
        "symbolic2": (-827.87, 1.00, -1018.29, 1.00, None),
        "none": (-883.10, 0.00, -672.36, 0.00, None),
        "static1": (-882.25, 0.00, -669.16, 0.00, 0.01),
        "static2": (-816.33, 0.00, -813.90, 0.00, 0.40),
        "static-star": (-806.73, 1.00, -747.00, 0.00, 0.40),
        "adaptive": (-807.21, 1.00, -764.98, 1.00, 0.19),
    },
    2: {
        "none": (142.48, 0.19, 0.00, 0.00, None),
        "naive": (377.21, 1.00, 0.20, 0.01, 0.18),
        "static": (224.03, 1.00, 0.00, 0.00, 0.08),
        "repaired": (261.77, 1.00, 75.60, 1.00, 0.05),
        "adaptive": (224.58, 1.00, 58.80, 1.00, 0.06),
    },
    5: {
        "symbolic1": (1.00, 1.00, 1.00, 0.96, 1.00, 0.96),
        "symbolic2": (1.00, 1.00, 1.00, 1.00, 1.00, 1.00),
        "none": (0.94, 0.03, 0.03, 0.95, 0.09, 0.00),
        "static1": (0.94, 1.00, 0.00, 0.95, 1.00, 0.00),
        "static2": (0.98, 0.00, 1.00, 0.98, 0.00, 1.00),
        "static-star": (1.00, 1.00, 1.00, 0.99, 1.00, 0.00),
        "adaptive": (1.00, 1.00, 1.00, 1.00, 1.00, 1.00),
    },
    6: {
        "none": (0.74, 0.98, 0.83, 0.98),
        "naive": (1.00, 1.00, 0.71, 0.99),
        "static": (1.00, 1.00, 0.71, 0.98),
        "repaired": (1.00, 1.00, 1.00, 1.00),
        "adaptive": (1.00, 1.00, 1.00, 1.00),
    },
}
