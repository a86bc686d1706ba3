"""Realizations: fields that are as rough as the kernel says, and agree with the samples.

One is the kriged map plus a draw of its error. That error is an unconditional field, less the kriging of
that field's own noisy values at the samples, plus what a draw of the trend's coefficients adds.
"""
