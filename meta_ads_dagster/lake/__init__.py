"""Delta tables: opening, writing, archiving and repairing them. Nothing here knows Meta."""
