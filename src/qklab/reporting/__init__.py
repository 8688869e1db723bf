"""What the figure and report notebooks call. `docs/report.md` describes each name."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "figures": ["STYLE", "Figures"],
        "labels": ["get_title"],
        "page": ["export_report", "plot_figures"],
        "plots": ["plot_boundaries", "plot_domains", "plot_loss_curve", "plot_matrices"],
        "report": ["Report", "Section"],
        "results": ["pivot_intervals", "stack_metrics", "summarize_seeds"],
        "text": ["escape_html"],
    },
)
