"""What a run did and why, read from its history: traces, spans and the measures for statistics."""
