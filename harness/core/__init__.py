"""What both branches share: errors, the lab file, workloads and the recording format."""
