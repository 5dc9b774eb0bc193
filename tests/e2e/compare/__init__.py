"""Comparing two runs, their graphs and their gradients."""
