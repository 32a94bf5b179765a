"""Reads Insights reports, and falls back to jobs and smaller requests when Meta cannot answer."""
