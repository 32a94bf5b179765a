"""The lake's own record of what it holds: typed events, their store, and what they add up to."""
