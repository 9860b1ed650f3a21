"""Power from temperatures: `thermal`, and the models of PowerHeat (Agusti et al., 2024)."""
