"""Pure logic: no database and no network."""
