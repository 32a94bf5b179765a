"""Reading the lake's tables by name: `names` finds a table, and `engine` runs a query."""
