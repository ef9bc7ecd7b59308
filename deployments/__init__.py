"""Everything that concerns the Prefect server: our objects in it, calls to it, and the Mover as its worker."""
