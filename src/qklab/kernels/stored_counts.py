from qklab.execution.migrations import check_stored_counts, find_stored_feature_map

__all__ = ["check_rewritten_feature_map", "check_stored_counts"]


def check_rewritten_feature_map(request, settings):
    if find_stored_feature_map(request, settings):
        raise ValueError('Use feature_map.metadata = {"normalize": False}.')
