"""The detection and correction of a shift between domains, for `DomainAdapter`."""
