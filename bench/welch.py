"""Compares two unzipped bundles as one would without Lockstep: Welch's test on each run's mean evaluation return."""

import statistics
import sys
from pathlib import Path

from scipy.stats import ttest_ind
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def mean_return(folder: Path) -> float:
    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload().Scalars("eval/return")
    return statistics.fmean(event.value for event in events)


if __name__ == "__main__":
    baseline, new = ([mean_return(folder) for folder in Path(side).glob("runs/*/eval")] for side in sys.argv[1:])
    print(ttest_ind(new, baseline, equal_var=False))
