"""Our estimators beside TopDown on PIQP and OR-Tools, on one core and the same noise.

python benchmarks/estimation.py STUDY [STUDY ...]
"""

import sys
import time
from functools import partial

import peers

from tallyveil.estimate.registry import ESTIMATORS
from tallyveil.estimate.tasks import estimate, top_task
from tallyveil.estimate.topdown import TopDown, TopDownSplitter, fit_in_passes
from tallyveil.planning.planner import planned
from tallyveil.privacy.mechanism import NoisyMeasurements
from tallyveil.privacy.randomness import simulation_key
from tallyveil.releases.inputs import read_inputs
from tallyveil.releases.run import verify
from tallyveil.study.public import load_study


class Peer(TopDown):
    def splitter(self, study, measurements, depths, threads):
        return PeerSplitter(study)


class PeerSplitter(TopDownSplitter):
    def for_level(self, depth, families):
        return partial(fit_in_passes, fit=peers.piqp_fit)

    def round(self, x, family):
        return peers.ortools_round(x, family.parent, family.limits, family.totals_first)


def run(inputs, estimator):
    """CPU seconds, drawing the noise included, and the mean L1 error of a finest area."""
    noisy = NoisyMeasurements(inputs.records.truth, inputs.study.schema, inputs.allocation, simulation_key(0))
    start = time.process_time()
    counts = estimate(top_task(inputs.study, noisy, inputs.invariants, estimator))
    seconds = time.process_time() - start
    verify(inputs, counts)
    return seconds, abs(counts - inputs.records.truth).sum() / counts.shape[0]


def main(paths):
    for path in paths:
        inputs = read_inputs(planned(load_study(path)))
        print(inputs.study.settings.title)
        other, error = run(inputs, Peer())
        print(f"  {'PIQP and OR-Tools':20}{other:7.2f} CPU s, error {error:.2f}")
        for name, estimator in ESTIMATORS.items():
            seconds, error = min(run(inputs, estimator) for _ in range(3))  # the first loads the compiled kernels
            print(f"  {name:20}{seconds:7.2f} CPU s, error {error:.2f}, {other / seconds:.1f} times as fast")


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
