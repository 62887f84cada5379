"""Measures queries: the calls and tokens of realistic questions, and the cost of the largest scan."""
