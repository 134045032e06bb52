"""What a run did and why, read from its history."""
