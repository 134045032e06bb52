"""The calls that bodies send, and the tool loop: its history, compactions, steering, and continuing as new."""
