"""The recommended detector and adapter for raw tables."""
