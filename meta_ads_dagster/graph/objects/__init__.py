"""Reads objects, so that a forbidden field or a broken object costs no more than itself."""
