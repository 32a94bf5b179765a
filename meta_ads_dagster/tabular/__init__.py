"""The tables that users bring: `reader` gives a file's cells as text, and `cells` types them."""
