"""The methods that a study runs: those of `params.yaml`, and a fair control for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qklab.study.config.method import Method
from qklab.study.config.section import SettingError

DERIVED_CONTROLS = "unentangled", "surrogate"
_BANDWIDTH_RATIO = 3.0
_MAX_EXPONENT_RANGE = 4


@dataclass(frozen=True)
class Entry:
    """A `method` to run, under the `name` that it has in the results.

    Attributes
    ----------
    base
        The name in `params.yaml` of the method that this one is, or is a copy of.
    control, control_runs
        The control's name in `params.yaml`, and the entry that stands for it.
    combine
        An ensemble's combination rule.
    derived_from
        The entry from whose circuit this control is derived.
    """

    name: str
    method: Method
    base: str
    control: str | None = None
    control_runs: str | None = None
    combine: str = "mean"
    derived_from: str | None = None


def list_entries(
    methods: Mapping[str, Method],
    rules: Sequence[str] = (),
    copies: Sequence[Entry] = (),
    *,
    derive: bool = True,
) -> list[Entry]:
    """Return `methods` and further `copies` of them, with the controls that these need.

    A control with fewer candidates than its method is replaced by a tuned copy. With `derive`, a
    quantum method also gets `<name>_unentangled` and `<name>_surrogate`. An ensemble has an entry
    `<name>_<rule>` for each of the combination `rules`.
    """
    entries = {name: Entry(name, method, name) for name, method in methods.items()}
    for entry in [*entries.values(), *(copy for copy in copies if copy.name not in methods)]:
        _add_with_control(entries, entry, methods)
    for entry in list(entries.values()) if derive else ():
        method = entry.method
        if method.is_quantum and method.derived_controls and not method.derived:
            for kind in DERIVED_CONTROLS:
                name, control = f"{entry.name}_{kind}", method.make_exact(kind)
                # A method of `params.yaml` that has this name stands for the control.
                existing = entries.get(name, Entry(name, control, entry.base))
                entries[name] = replace(existing, derived_from=entry.name)

    def add_rule(name: str | None, rule: str) -> Any:
        return f"{name}_{rule}" if name and entries[name].method.ensemble else name

    expanded = []
    for entry in entries.values():
        for rule in list(dict.fromkeys(rules))[: None if entry.method.ensemble else 1]:
            keys = "name", "control_runs", "derived_from"
            names = {key: add_rule(getattr(entry, key), rule) for key in keys}
            if entry.method.ensemble and names["name"] in entries:
                raise SettingError(names["name"], f"the results of {entry.name} have this name")
            expanded.append(replace(entry, combine=rule, **names))
    return expanded if rules else list(entries.values())


def list_bandwidths(count: int) -> list[float]:
    """Return `count` bandwidths that include 1, in ratios of 3, or closer to stay within 9×.

    Examples
    --------
    >>> list_bandwidths(3)
    [0.333, 1.0, 3.0]
    """
    step = min(1, _MAX_EXPONENT_RANGE / max(count - 1, 1))
    exponents = step * (np.arange(count) - (count - 1) // 2)
    return [float(f"{value:.3g}") for value in _BANDWIDTH_RATIO**exponents]


def _add_with_control(
    entries: dict[str, Entry], entry: Entry, methods: Mapping[str, Method]
) -> None:
    method, key = entry.method, f"{entry.name}.control"
    name = method.control or _find_default_control(method, methods)
    if name is None:
        entries[entry.name] = entry
        return
    if name not in methods or name == entry.name:
        choices = ", ".join(other for other in methods if other != entry.name)
        raise SettingError(key, f"choose from {choices}, not {name!r}")
    control, runs_name, count = methods[name], name, method.candidate_count
    changes: dict[str, Any] = {}
    if count != control.candidate_count:
        if control.has_explicit_sweep or not control.has_bandwidth:
            raise SettingError(
                key,
                f"{entry.name} has {count} candidates and {name} has {control.candidate_count}; "
                "give both a sweep of the same size",
            )
        # The control tries the method's regularisations, and bandwidths with its other candidates.
        shared = {"C": method.sweep["C"]} if "C" in method.sweep and hasattr(control, "C") else {}
        bandwidths = list_bandwidths(count // len(shared.get("C", [1])))
        changes["sweep"] = {"bandwidth": bandwidths} | shared
        runs_name += f"_tuned{count}"
    if method.is_trained and not control.is_trained:
        if not control.has_bandwidth or control.ensemble == "rotated":
            raise SettingError(key, f"{entry.name} is trained, but {name} cannot be trained")
        changes["trained"] = True
        runs_name += "_trained"
    entries[entry.name] = replace(entry, control=name, control_runs=runs_name)
    if changes:
        if runs_name in methods:
            raise SettingError(key, f"its tuned control is named {runs_name}; rename that method")
        tuned = control.replace(control=None, **changes)
        entries.setdefault(runs_name, Entry(runs_name, tuned, name))


def _find_default_control(method: Method, methods: Mapping[str, Method]) -> str | None:
    """Any method but the built-in classical ones is compared with the first matching RBF model."""
    if not (method.is_quantum or method.reference or method.model == "precomputed"):
        return None
    matches = (
        name
        for name, other in methods.items()
        if (other.model, other.ensemble) == ("rbf", method.ensemble)
        and (not other.has_explicit_sweep or other.candidate_count == method.candidate_count)
    )
    return next(matches, None)
