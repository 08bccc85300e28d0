"""The case studies as experiments: training, evaluation, sweeps and reports."""
