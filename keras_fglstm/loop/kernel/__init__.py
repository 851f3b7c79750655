"""Loops that Numba compiles for this processor, and that a backend calls on NumPy arrays.

They hold no equations. They are handed the same Python functions that the portable loop calls on
tensors, trace them to vector instructions, and take derivatives from that trace.
"""
