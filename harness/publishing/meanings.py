"""What harness's own channels mean, for a reader who has only the deposit."""

import re

from harness.core.channel import Channel
from harness.dataset.metadata import Column

# A meaning of no more words than this is only a sensor's label, such as `DCMI`.
LABEL_WORDS = 3
_PROBE = {
    r"cpu_util_pct": "The share of time in which the cores were busy",
    r"cpu_(user|system|iowait)_pct": r"The share of the cores' time in the state \1",
    r"cpu(\d+)_util_pct": r"The share of time in which core \1 was busy",
    r"cpu(\d+)_freq_mhz": r"The clock of core \1, as cpufreq reports it",
    r"cpu(\d+)_busy_mhz": r"The mean clock of core \1 while it was not idle",
    r"cpu(\d+)_c0_pct": r"The share of time in which core \1 was in the state C0",
    r"cstate_(.+)_pct": r"The share of the cores' time in the idle state \1",
    r"mem_used_bytes": "Total memory less available memory",
    r"mem_cached_bytes": "Memory in buffers and the page cache",
    r"net_rx_(\w+)_per_s": r"Network \1 received each second",
    r"net_tx_(\w+)_per_s": r"Network \1 sent each second",
    r"disk_read_bytes_per_s": "Bytes read from all drives each second",
    r"disk_write_bytes_per_s": "Bytes written to all drives each second",
    r"rapl_(.+)_w": r"The power of the RAPL domain \1",
    r"rapl_(.+)_j": r"The energy counter of the RAPL domain \1",
    r"gpu(\d+)_util_pct": r"The share of time in which GPU \1 ran a kernel",
    r"gpu(\d+)_mem_util_pct": r"The share of time in which the memory of GPU \1 was in use",
    r"gpu(\d+)_clock_mhz": r"The clock of the multiprocessors of GPU \1",
    r"(.+)_temp_c": r"The temperature of the sensor \1",
    r"(.+)_per_s": r"The node's \1 each second",
}
_QUANTITIES = {"W": "Power", "J": "Energy", "V": "Voltage", "A": "Current", "C": "Temperature"}
_SITES = {
    "wall": "at the wall",
    "bmc": "of the whole node, by its BMC",
    "dimm": "of the memory",
    "cpu": "of the processor",
    "gpu": "of the GPU",
    "inlet": "of the air at the inlet",
}


def meaning_of(name: str, described: Column | Channel, source: str) -> str:
    """Say what a column or a channel holds. Nothing is guessed from a stranger's name for it."""
    own, quantity, site = described.meaning, _QUANTITIES.get(described.unit), described.site
    if source == "probe" and not own:
        for pattern, text in _PROBE.items():
            if found := re.fullmatch(pattern, name):
                return found.expand(text).replace("_", " ")
    if source and quantity and site and len(own.split()) <= LABEL_WORDS:
        measured = f"{quantity} {_SITES.get(site, f'of the {site}')}"
        return f"{measured} ({own})" if own else measured
    if own:
        return own
    return f"{quantity}; its source says no more" if quantity else "Not described by its source"
