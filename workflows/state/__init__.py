"""What the parts of a run share: its steps, journals, budget and open requests."""
