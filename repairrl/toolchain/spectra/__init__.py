"""The real Spectra, as a subprocess."""
