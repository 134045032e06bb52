"""The run as a whole: its loop, its plan, its state, and how it begins, continues as new and ends."""
