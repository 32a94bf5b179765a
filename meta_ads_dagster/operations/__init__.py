"""Running the lake: planning and judging a sync, status, check, maintain and purge."""
