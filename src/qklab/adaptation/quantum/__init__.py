"""The stages that the quantum estimators are built from."""
