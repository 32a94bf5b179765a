"""An MCP server that answers from the lake: `server` has its tools, and `worker` runs a query."""
