"""Talks to Meta's Graph API: paging, pacing, retries and async jobs."""
