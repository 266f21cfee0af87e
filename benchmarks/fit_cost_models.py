"""Fits the cost models' weights to the timings of time_candidates.py. It needs no GPU.

    python benchmarks/fit_cost_models.py timings.jsonl ... [--write]

It prints how much slower each kind's first estimate is than the best kernel that was timed: before
the fit, on a fifth of the problems that it holds out, and after it. A fit starts from the present
weights and is drawn to them, so those that the timings say little about stay as they are.
"""

import argparse
import collections
import copy
import dataclasses
import json
import statistics
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.sparse

from warpwave.core import Problem, cost
from warpwave.core.hardware import further_launch_us
from warpwave.core.target import TYPICAL_TARGETS
from warpwave.ops import get_op, parse_problem

H100 = TYPICAL_TARGETS[0]
TARGETS = {"sm_90a": H100, "sm_86": dataclasses.replace(H100, arch="sm_86", shared_bytes=99 * 1024)}
# How firmly the logarithms of a weight, a tile's factor and a power are drawn to their last value.
PRIORS = {"weights": 0.03, "tiles": 0.15, "power": 0.1}
# Of an error that all kernels of a problem share, and that so changes no choice, the part ignored.
COMMON_ERROR = 0.7
# An error of more than this counts less than its square.
OUTLIER = 0.06
# Beside the errors, a fit minimises the time that its choices lose. To make that smooth, it takes
# each choice to be made on estimates that are off by about this share.
BLUR = 0.015


class Timed(NamedTuple):
    problem: Problem
    vendor_us: float
    us: dict  # by variant
    costs: dict


def read(paths):
    found = []
    for line in (line for path in paths for line in path.read_text().splitlines()):
        record = json.loads(line)
        problem = parse_problem(record["problem"])
        op, times = get_op(problem.op), {n: statistics.mean(us) for n, us in record["us"].items()}
        right = (name for name in times if name not in record["failures"])
        target = TARGETS[record["arch"]]
        variants = filter(None, (op.variant(name, problem, target) for name in right))
        costs = {v: _costs(v, op.kernel_problem(problem), target) for v in variants}
        # A family that overrides `estimate` has no terms.
        costs = {v: own for v, own in costs.items() if any(one.model for one in own)}
        if costs:
            found.append(Timed(problem, times["vendor"], {v: times[v.name] for v in costs}, costs))
    return found


def _costs(variant, problem, target):
    """A fit for the held GPU starts from the model's usual one."""
    costs, fits = list(variant.costs(problem, target)), cost.fits()
    for model in (one.model for one in costs if one.model and target is not H100):
        fits.setdefault(model + cost.HELD, fits.get(model, cost.Fit()))
    further = cost.Cost.unfitted((len(costs) - 1) * further_launch_us(target))
    return [*(one.on(target) for one in costs), further]


class Design:
    """Every timing's terms as sparse matrices over the parameters, which are logarithms."""

    def __init__(self, problems, fits):
        self.keys = collections.defaultdict(lambda: len(self.keys))
        serial, limits, launches, timings, self.unfitted = [], [], [], [], []
        for number, timed in enumerate(problems):
            best = min(timed.us.values())
            for variant, costs in timed.costs.items():
                row = len(timings)
                timings.append((number, timed.us[variant], best))
                self.unfitted.append(sum(one.microseconds for one in costs if not one.model))
                for one in (one for one in costs if one.model):
                    serial += [(row, *term[:2]) for term in self._terms(one, one.serial)]
                    if terms := self._terms(one, one.limits):
                        limits += [(len(launches), *term) for term in terms]
                        launches.append((row, self.keys[one.model, "power", ""]))
        self.serial, self.limits, self.launches = (
            [np.array(column) for column in zip(*rows, strict=True)]
            for rows in (serial, limits, launches)
        )
        group, self.us, best = map(np.array, zip(*timings, strict=True))
        self.importance, self.regret = (best / self.us) ** 1.5, np.log(self.us / best)
        self.group, self.firsts = group, np.flatnonzero(np.diff(group, prepend=-1))
        self.members = _sparse(np.ones(len(group)), np.arange(len(group)), group, len(problems))
        self.priors = np.array([PRIORS[kind] for _, kind, _ in self.keys])
        self.start = np.log([_factor(fits.get(model, cost.Fit()), *at) for model, *at in self.keys])

    def _terms(self, one, terms):
        """The value, the weight's index, and that of the tile's factor or -1."""
        return [
            (value, self.keys[one.model, "weights", name], self._tile(one, name))
            for name, value in terms.items()
            if value > 0
        ]

    def _tile(self, one, name):
        return self.keys[one.model, "tiles", one.tile] if one.tile and name == cost.COMPUTE else -1

    def loss(self, logs):
        """With its gradient."""
        factors, count = np.append(np.exp(logs), 1), len(self.us)
        row, value, weight = self.serial
        serial = value * factors[weight]
        launch, value, limit_weight, tile = self.limits
        launch_row, power_key = self.launches
        power = cost.DEFAULT_POWER * factors[power_key]
        limit = value * factors[limit_weight] * factors[tile]
        raised = limit ** power[launch]
        sums = np.bincount(launch, raised)
        slowest, share = sums ** (1 / power), raised / sums[launch]
        us = np.bincount(row, serial, count) + np.bincount(launch_row, slowest, count)
        us += self.unfitted
        errors, members = np.log(us / self.us), self.members
        totals = members.T @ self.importance
        errors -= COMMON_ERROR * (members @ (members.T @ (self.importance * errors) / totals))
        softened, moved = np.hypot(errors, OUTLIER), logs - self.start
        total = 2 * OUTLIER * self.importance @ softened + np.sum((self.priors * moved) ** 2)
        slope = 2 * OUTLIER * self.importance * errors / softened
        slope -= COMMON_ERROR * self.importance * (members @ (members.T @ slope / totals))
        lost, lost_slope = self._lost(np.log(us))
        total, slope = total + lost, (slope + lost_slope) / us
        by_launch = slope[launch_row] * slowest
        by_power = np.bincount(launch, share * np.log(limit)) - np.log(slowest)
        gradient = np.zeros(len(factors))
        np.add.at(gradient, weight, slope[row] * serial)
        np.add.at(gradient, limit_weight, by_launch[launch] * share)
        np.add.at(gradient, tile, by_launch[launch] * share)
        np.add.at(gradient, power_key, by_launch * by_power)
        return total, gradient[:-1] + 2 * self.priors**2 * moved

    def _lost(self, log_us):
        """The expected regret of all problems' choices, and its gradient."""
        odds = np.exp((np.minimum.reduceat(log_us, self.firsts)[self.group] - log_us) / BLUR)
        chances = odds / np.bincount(self.group, odds)[self.group]
        expected = np.bincount(self.group, chances * self.regret)
        slope = chances * (expected[self.group] - self.regret) / BLUR
        return expected.sum(), slope


def _factor(fitted, kind, name):
    if kind == "power":
        return fitted.power / cost.DEFAULT_POWER
    return getattr(fitted, kind).get(name, 1)


def _sparse(values, rows, columns, width):
    return scipy.sparse.csr_array((values, (rows, columns)), shape=(len(values), width))


def fit(problems, fits, only=()):
    design = Design(problems, fits)
    # A power stays between 1 and 12.
    bounds = [(-1.09, 1.39) if kind == "power" else (-7, 5) for _, kind, _ in design.keys]
    for at, (model, _, _) in enumerate(design.keys):
        if only and model not in only:
            bounds[at] = (design.start[at],) * 2
    options = {"jac": True, "method": "L-BFGS-B", "bounds": bounds, "options": {"maxiter": 600}}
    logs = scipy.optimize.minimize(design.loss, design.start, **options).x
    models = collections.defaultdict(lambda: {"weights": {}, "tiles": {}})
    models.update({model: copy.deepcopy(fitted._asdict()) for model, fitted in fits.items()})
    for (model, kind, name), factor in sorted(zip(design.keys, np.exp(logs), strict=True)):
        if kind == "power":
            models[model]["power"] = float(f"{cost.DEFAULT_POWER * factor:.3g}")
        else:
            models[model][kind][name] = float(f"{factor:.3g}")
    cost.fits().update({model: cost.Fit(**fitted) for model, fitted in models.items()})


def report(label, problems):
    kinds = collections.defaultdict(list)
    for timed in problems:
        estimates = {v: sum(one.microseconds for one in own) for v, own in timed.costs.items()}
        chosen, best = timed.us[min(estimates, key=estimates.get)], min(timed.us.values())
        kind = f"{timed.problem.op} {timed.problem.dtype}"
        kinds[kind].append((chosen / best, timed.vendor_us / chosen, timed.vendor_us / best))
    print(f"{label:20} problems  over the best  speed-up       of the best")
    for kind, rows in sorted(kinds.items()):
        columns = zip(zip(*rows, strict=True), (max, min, min), strict=True)
        cells = (f"{statistics.geometric_mean(c):.3f} / {worst(c):.2f}" for c, worst in columns)
        print(f"{kind:20} {len(rows):8}  {'   '.join(cells)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("timings", nargs="+", type=Path)
    parser.add_argument("--write", action="store_true", help=f"update {cost.FITS_FILE.name}")
    parser.add_argument("--only", nargs="+", metavar="MODEL", help="leave the others as they are")
    options = parser.parse_args()
    problems, fits = read(options.timings), dict(cost.fits())
    report("Before", problems)
    fit([timed for number, timed in enumerate(problems) if number % 5], fits, options.only)
    report("Held out", problems[::5])
    fit(problems, fits, options.only)
    report("All, refitted", problems)
    if options.write:
        models = {model: fitted._asdict() for model, fitted in sorted(cost.fits().items())}
        cost.FITS_FILE.write_text(json.dumps(models, indent=1) + "\n")


if __name__ == "__main__":
    main()
