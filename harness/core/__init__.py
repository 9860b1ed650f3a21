"""What both branches share: errors, the inventory, workloads and the recording format."""
