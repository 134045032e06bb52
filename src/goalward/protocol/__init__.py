"""Data that is stored in histories or crosses the workflow boundary. Old histories are read with these too."""
