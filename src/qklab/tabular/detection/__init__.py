"""`AnomalyDetector` and its model file."""
