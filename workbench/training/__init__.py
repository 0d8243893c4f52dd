"""Training runs: devices, models, fitting, evaluation and export."""
