"""Makes single calls to Meta: sends, paces, classifies and retries them, and follows cursors."""
