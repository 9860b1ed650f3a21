"""When a campaign of workloads plays the sync pattern, and how long its nodes rest."""

from dataclasses import dataclass

from harness.core import sync
from harness.core.lab import SyncMode

# Clocks need this long to drift measurably, and by then two full codes cost little.
LONG_CAMPAIGN_S = 600
RUNS_A_PULSE, MAX_PULSES = 6, 3
# A supply and a meter's own filter need this long, however fast the readings come.
MIN_UNIT_S = 0.4
MIN_COUNTER_REST_S = 0.3


@dataclass(frozen=True)
class Pacing:
    """The patterns and rests of one campaign."""

    mode: SyncMode
    period_s: float
    """Of the slowest target meter; 0 if no node has one."""
    on_own_clock: bool = False
    """Every power channel is a counter that its node reads, so there is nothing to align."""

    @property
    def _plays(self) -> bool:
        return bool(self.period_s) and not (self.on_own_clock and self.mode == "auto")

    @property
    def _unit_s(self) -> float:
        return max(self.period_s, MIN_UNIT_S)

    def is_long(self, runs_s: float) -> bool:
        """Return whether runs that take so long open and close with the full code."""
        return self.mode == "full" or (self.mode != "short" and runs_s > LONG_CAMPAIGN_S)

    def opening(self, runs: int, *, is_long: bool) -> sync.Pattern:
        """Return the pattern before the first of so many runs, with the rest that follows it."""
        if self.mode == "each":
            return self.closing(runs, is_long=True) if is_long else []
        return self._settled(self._at_end(runs, 0, is_long=is_long))

    def closing(self, runs: int, *, is_long: bool) -> sync.Pattern:
        """Return the pattern after the last run."""
        if self.mode == "each" and self._plays and not is_long:
            return sync.short_pattern(self.period_s, 0)
        return self._at_end(runs, MAX_PULSES, is_long=is_long)

    def before_run(self, number: int, since_pattern_s: float) -> sync.Pattern:
        """Return the pattern that an attempt begins with: none, unless the clocks may drift."""
        if self._plays and self.mode == "each":
            return sync.short_pattern(self.period_s, number)
        if self._plays and since_pattern_s > LONG_CAMPAIGN_S:
            return self._settled(sync.pulses(self._unit_s, [number]))
        return []

    def rest_s(self, number: int) -> float:
        """Return the idle time after an attempt. It varies, so that no meter keeps step with it."""
        if not self.period_s:
            return 0.0
        if self.mode == "each":
            return sync.settle_s(self.period_s)
        if self.on_own_clock:
            return max(3 * self.period_s, MIN_COUNTER_REST_S)
        return (1.7 + 0.6 * sync.spread(number)) * self._unit_s

    def added_s(self) -> float:
        """Return the mean time that each run's own pattern and rest add to it."""
        return sum(sync.length_s(self.before_run(n, 0)) + self.rest_s(n) for n in range(8)) / 8

    def _at_end(self, runs: int, first: int, *, is_long: bool) -> sync.Pattern:
        if not self._plays:
            return []
        if is_long:
            return sync.full_pattern(self.period_s)
        count = min(max(runs // RUNS_A_PULSE, 1), MAX_PULSES)
        return sync.pulses(self._unit_s, range(first, first + count))

    def _settled(self, pattern: sync.Pattern) -> sync.Pattern:
        """Lengthen a pattern's last rest, so that its heat is gone when the run starts."""
        if not pattern:
            return []
        *slots, (phase, length_s) = pattern
        return [*slots, (phase, length_s + 2 * self._unit_s)]
