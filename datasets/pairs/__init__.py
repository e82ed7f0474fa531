"""Pairs of molecules or graphs."""
