"""The path that pickled explanations of release 0.1 name."""

from repairrl.migrations.pickles import former_names

__getattr__ = former_names(__name__)
