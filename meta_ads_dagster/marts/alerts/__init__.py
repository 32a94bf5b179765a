"""Watching the money: measures, the rules over them, and the incidents that those find."""
