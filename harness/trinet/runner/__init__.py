"""Opens ports as an engine, carries out a task on it, and records how that ended."""
