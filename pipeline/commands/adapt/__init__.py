"""`tars adapt`, `tars distill` and `tars score --adapt`: the settings, storage and models around `tars_model.adapt`."""
