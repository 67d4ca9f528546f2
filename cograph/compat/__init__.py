"""Migrations of stored formats. Only loading and resuming import this package."""
