"""Power and energy models, and honest scores for them."""
