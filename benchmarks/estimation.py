"""TopDown's estimation beside the same sweep on PIQP and OR-Tools, on one core and the same noise.

python benchmarks/estimation.py STUDY [STUDY ...]
"""

import sys
import time
from functools import partial

import peers

from tallyveil.estimate.sweep import ESTIMATORS, Estimator, estimate
from tallyveil.estimate.topdown import fit_in_passes
from tallyveil.pipeline.inputs import read_inputs
from tallyveil.pipeline.release import verify
from tallyveil.privacy.mechanism import NoisyMeasurements
from tallyveil.privacy.randomness import simulation_key

TARGET = 10
PEER = Estimator(partial(fit_in_passes, fit=peers.piqp_fit), peers.ortools_round)


def run(inputs, estimator):
    """CPU seconds, drawing the noise included, and the mean L1 error of a finest area."""
    noisy = NoisyMeasurements(inputs.records.truth, inputs.study.schema, inputs.allocation, simulation_key(0))
    start = time.process_time()
    counts = estimate(inputs.study, noisy, inputs.levels, estimator)
    seconds = time.process_time() - start
    verify(inputs, counts)
    return seconds, abs(counts - inputs.records.truth).sum() / counts.shape[0]


def main(paths):
    for path in paths:
        inputs = read_inputs(path, None, None)
        run(inputs, ESTIMATORS["topdown"])  # loads the compiled kernels
        (mine, my_error), (other, other_error) = run(inputs, ESTIMATORS["topdown"]), run(inputs, PEER)
        print(inputs.study.settings.title)
        print(f"  tallyveil          {mine:7.2f} CPU s, error {my_error:.2f}")
        print(f"  PIQP and OR-Tools  {other:7.2f} CPU s, error {other_error:.2f}")
        print(f"  ratio              {other / mine:7.1f} (target {TARGET})")


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
