"""Small /sys trees, for the hardware that a test machine lacks."""

CPUS = "sys/devices/system/cpu"
GENERIC_GOVERNORS = "ondemand userspace powersave performance schedutil"


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return root


def snapshot(root):
    """Return every setting. The kernel itself resets scaling_setspeed with the governor."""
    files = (p for p in (root / CPUS).rglob("*") if p.is_file() and p.name != "scaling_setspeed")
    return {str(path.relative_to(root)): path.read_text().strip() for path in files}


def cpufreq(root, driver="acpi-cpufreq"):
    """Write two policies as `driver` shows them, beside the machine's own /proc."""
    active = driver == "intel_pstate"
    policy = {
        "scaling_driver": driver,
        "scaling_governor": "powersave" if active else "ondemand",
        "scaling_available_governors": "performance powersave" if active else GENERIC_GOVERNORS,
        "scaling_setspeed": "<unsupported>",
        "scaling_min_freq": 1200000,
        "scaling_max_freq": 2300000,
        "cpuinfo_min_freq": 1200000,
        "cpuinfo_max_freq": 2300000,
    }
    if driver == "acpi-cpufreq":
        policy["scaling_available_frequencies"] = "2300000 1733000 1200000"
        write(root, {f"{CPUS}/cpufreq/boost": 1})
    else:
        write(root, {f"{CPUS}/intel_pstate/no_turbo": 0})
    for number in (0, 1):
        write(root, {f"{CPUS}/cpufreq/policy{number}/{k}": v for k, v in policy.items()})
    (root / "proc").symlink_to("/proc")
    return root


def zone(number, name, energy_uj, range_uj=262143328850, family="intel-rapl"):
    files = {"name": name, "energy_uj": energy_uj, "max_energy_range_uj": range_uj}
    folder = f"sys/class/powercap/{family}:{number}"
    return {f"{folder}/{file}": value for file, value in files.items() if value is not None}
