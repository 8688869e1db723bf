"""Named data sets and the tables that users bring."""
