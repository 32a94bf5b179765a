"""Running the lake: preparing and judging a sync, status, check, accept, maintain and purge."""
