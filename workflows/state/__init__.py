"""What the parts of a run share: its steps, frames, budget and open requests."""
