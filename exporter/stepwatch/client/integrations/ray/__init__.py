"""Ray's driver, its workers, and Ray Train."""
