"""Predictors, and how far a value may stray from one."""
