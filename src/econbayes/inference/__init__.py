"""The one driver and its result. It knows models only through `model.Model` and `model.Chain`."""
