"""Where a plan runs. `protocol` says what each back end provides."""
