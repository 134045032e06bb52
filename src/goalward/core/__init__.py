"""What every other part may use: errors, limits, settings, text, files and event loops. It knows nothing of runs."""
