"""The path that pickled episodes of an earlier release name."""

from repairrl.migrations.pickles import former_names

__getattr__ = former_names(__name__)
