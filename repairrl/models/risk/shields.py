"""The path that pickled models name."""

from repairrl.migrations.pickles import former_names

__getattr__ = former_names(__name__)
