"""The worker's side: serving agents, running them in this process, archiving and telemetry."""
