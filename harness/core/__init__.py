"""What acquisition and analysis share: errors, the inventory, workloads and the recording format."""
