"""From ATen operators to stages. Importing a module registers its rules, one an operator."""

from warpwright.synthesis.lowering import (
    convolutions,
    ordering,
    pointwise,
    products,
    recurrence,
    reductions,
    scatters,
    views,
    windows,
)

__all__ = [
    "convolutions",
    "ordering",
    "pointwise",
    "products",
    "recurrence",
    "reductions",
    "scatters",
    "views",
    "windows",
]
