"""The Spectra jar and ILASP, as subprocesses."""
