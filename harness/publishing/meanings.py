"""What harness's own channels mean, for a reader who has only the deposit."""

import re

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
_SITES = {"wall": "at the wall", "bmc": "of the whole node, by its BMC", "dimm": "of the memory"}


def meaning_of(name: str, unit: str, site: str, source: str) -> str:
    """Describe a channel that declares no meaning. Nothing is guessed from a stranger's name."""
    if source == "probe":
        for pattern, text in _PROBE.items():
            if found := re.fullmatch(pattern, name):
                return found.expand(text).replace("_", " ")
    if unit in _QUANTITIES and site:
        return f"{_QUANTITIES[unit]} {_SITES.get(site, f'of the {site}')}"
    return f"{_QUANTITIES.get(unit, 'A quantity')} that its source calls {name}"
