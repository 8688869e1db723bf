"""The reporting API: all that the notebooks call. `docs/report.md` describes each name."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "figures.catalog": ["plot_figures"],
        "figures.tour": ["plot_boundaries", "plot_domains", "plot_loss_curve", "plot_matrices"],
        "report": ["Report"],
    },
)
