"""The engine of Goalward 0.1, frozen. Only runs that 0.1 began use it.

Their histories replay only against this very code, so never change it; a test pins all but its imports.
"""
