"""What a node has: CPUs, caches and a disk."""

import mmap
import os
import time
from pathlib import Path

BLOCK_BYTES = 4096
DISK_CHUNK_BYTES = 4 << 20
DISK_FILE_BYTES = 256 << 20


def cpu_list(path):
    ranges = [part.split("-") for part in path.read_text().strip().split(",")]
    return [cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)]


def order_cpus(allowed, root):
    """One thread of each core first, then the second threads."""

    def place(cpu):
        siblings = root / f"cpu{cpu}/topology/thread_siblings_list"
        return (cpu_list(siblings).index(cpu) if siblings.exists() else 0, cpu)

    return sorted(allowed, key=place)


def buffer_sizes(cpus, root, memory_bytes):
    """Return {level: {threads: bytes for each}}, such that the data stays in that level."""
    counts = range(1, len(cpus) + 1)
    sizes, inner = {}, dict.fromkeys(counts, 0)
    for index in sorted(root.glob(f"cpu{cpus[0]}/cache/index*")):
        if not (index / "size").exists() or (index / "type").read_text().strip() == "Instruction":
            continue
        capacity = 1024 * int((index / "size").read_text().strip().rstrip("K"))
        sharing = set(cpu_list(index / "shared_cpu_list"))
        own = {count: capacity // max(1, len(sharing & set(cpus[:count]))) for count in counts}
        # Half the level, or halfway up from the one inside it where that would hold half.
        sizes["l" + (index / "level").read_text().strip()] = {
            n: own[n] // 2 if own[n] >= 4 * inner[n] else inner[n] + own[n] // 2 for n in counts
        }
        inner = own
    sizes["dram"] = {n: min(max(6 * inner[n], 64 << 20), memory_bytes // 4 // n) for n in counts}
    return {
        level: {n: max(BLOCK_BYTES, size - size % BLOCK_BYTES) for n, size in by_count.items()}
        for level, by_count in sizes.items()
    }


class Disk:
    """Reads and writes of a nameless file that go past the page cache."""

    def __init__(self, folder):
        self.file = os.open(folder, os.O_TMPFILE | os.O_RDWR | os.O_DIRECT, 0o600)
        self.chunk = mmap.mmap(-1, DISK_CHUNK_BYTES)  # aligned, as O_DIRECT needs
        self.chunk.write(os.urandom(DISK_CHUNK_BYTES))
        os.write(self.file, self.chunk)

    def work(self, operation, seconds):
        """Return the bytes moved. Reads cover what writes have left."""
        move = os.writev if operation == "write" else os.readv
        length = DISK_FILE_BYTES if operation == "write" else os.fstat(self.file).st_size
        end_s, moved = time.monotonic() + seconds, 0
        while time.monotonic() < end_s:
            os.lseek(self.file, moved % length, os.SEEK_SET)
            moved += move(self.file, [self.chunk])
        return moved


def find_disk(folders, mounts=Path("/proc/self/mounts")):
    """Use the first folder that is on a local disk with room to spare. None on a diskless node."""
    sources = dict(line.split()[1::-1] for line in mounts.read_text().splitlines())
    for folder in map(os.path.realpath, folders):
        source = next((sources[str(p)] for p in Path(folder, "x").parents if str(p) in sources), "")
        try:
            space = os.statvfs(folder)
            roomy = space.f_bavail * space.f_frsize > 8 * DISK_FILE_BYTES
            if source.startswith("/dev/") and roomy:
                return Disk(folder)
        except OSError:
            continue
    return None
