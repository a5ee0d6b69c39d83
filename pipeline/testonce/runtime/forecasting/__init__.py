"""The parts of a frozen forecasting system."""
