"""Meter emulators, and the hidden power model behind them."""
