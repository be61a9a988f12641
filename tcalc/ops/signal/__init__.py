"""Signals and fits: Fourier transforms, convolution, polynomials and correlation."""
